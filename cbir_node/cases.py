"""The shape of what is found and searched. Storage, training and the report know nothing more."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.volume import Volume

Blocks = Mapping[str, NDArray[np.float32]]
"""Named 2D arrays. A block's width is fixed; its number of rows may differ between cases, or be zero."""


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    name: str
    """As a reader would say it, with the side. Made from the analysis's own words, never from a header."""
    center_mm: tuple[float, float, float]
    """LPS, in the frame of reference of the CT or MR where there is one."""
    measurements: Mapping[str, float]
    """By the keys of `quantities.QUANTITIES`. Every finding has `volume_ml`."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    """Categories in the analysis's own words, such as `side` (`left`, `right`) and `site`."""

    @property
    def radius_mm(self) -> float:
        """Of a ball of its volume."""
        return float(10 * np.cbrt(3 * self.measurements["volume_ml"] / (4 * np.pi)))


@dataclass(frozen=True, slots=True, eq=False)
class Outline:
    """A lesion's voxels in the frame of reference of the series on whose slices the report draws it."""

    series_uid: str
    mask: Volume


@dataclass(frozen=True, slots=True, eq=False)
class KeyImage:
    caption: str
    rgb: NDArray[np.uint8]


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    """The unit of search."""

    group: str
    """Only cases of one analysis, feature version and group are compared. For PET this is the tracer."""
    findings: tuple[Finding, ...]
    descriptors: Blocks
    """Everything that a model reads, the bag of local features included. No model went into them."""
    anchor: int | None = None
    """The index, in `Outcome.findings`, of the one finding that this case is; None for a whole study."""
    key_images: tuple[KeyImage, ...] = ()
    working_set: Mapping[str, Volume] = field(default_factory=dict)
    """Crops and masks that outlive the DICOM files: a megabyte at most, once compressed."""


@dataclass(frozen=True, slots=True, eq=False)
class Outcome:
    """What one analysis made of one study. Without findings it has no case, and still gets a report."""

    findings: tuple[Finding, ...]
    """The most important first."""
    cases: tuple[Case, ...]
    used: tuple[str, ...]
    """The UIDs of the series that were used."""
    passed_over: Mapping[str, str]
    """Why each other series that the analysis considered was not used, by UID."""
    outlines: Mapping[int, Outline] = field(default_factory=dict)
    """By index into `findings`. Lesions have one; anatomical regions do not."""
    notes: tuple[str, ...] = ()
    """Sentences for the report: the delineation rule, a registration, a limit of this study."""
