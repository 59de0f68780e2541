"""The few figures of a lesion that a radiologist would name, and the words for them."""

from dataclasses import dataclass

import numpy as np

from cbir_node.analyses.lesion.section import Floats
from cbir_node.analyses.lesion.texture import CORE, MIDDLE, NEAR, RIM

_NONE = -100.0
"""Stands for a trait that does not apply. Descriptors must be finite."""


@dataclass(frozen=True, slots=True)
class Trait:
    """Words for the ranges of one figure."""

    limits: tuple[float, ...]
    words: tuple[str, ...]
    """One more than there are limits. A range without words is not worth a mention."""
    margin: float
    """Two lesions are said to differ only if their figures are this far apart."""

    def word(self, figure: float) -> str:
        return "" if figure == _NONE else self.words[np.searchsorted(self.limits, figure)]

    def differs(self, first: float, second: float) -> bool:
        return _NONE not in (first, second) and abs(first - second) >= self.margin


TRAITS = (
    Trait((-0.06, 0.06), ("hypodense", "isodense", "hyperdense"), 0.06),
    Trait((-0.12, 0.12), ("hypointense", "isointense", "hyperintense"), 0.12),
    Trait((0.15,), ("homogeneous", "heterogeneous"), 0.05),
    Trait((0.15,), ("", "with a darker center"), 0.1),
    Trait((0.3, 0.7), ("round", "oval", "elongated"), 0.2),
    Trait((0.12,), ("", "irregular in outline"), 0.05),
    Trait((0.3, 0.6), ("peripheral", "", "central"), 0.2),
)


def measure_traits(features: Floats, shape: Floats, place: Floats, modality: str) -> Floats:
    """Compute one row with a figure for each of `TRAITS`. It is `_NONE` where the trait does not apply."""
    gray = features[..., 0]
    core, middle, rim, near = np.median(gray[[CORE, MIDDLE, RIM, NEAR]], axis=1)
    low, usual, high = np.percentile(gray[[CORE, MIDDLE]], [16, 50, 84])
    elongation, length, _ = shape
    contrast = (usual - near, _NONE) if modality == "CT" else (_NONE, usual - near)
    # An ellipse's outline is longer than a disk's too.
    irregularity = length - 3 / 16 * elongation**2
    depth = place[0, 4] if len(place) else _NONE
    figures = [*contrast, (high - low) / 2, max(middle, rim) - core, elongation, irregularity, depth]
    return np.array([figures], np.float32)
