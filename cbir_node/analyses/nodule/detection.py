"""From a CT to its lesions: the detector's nodules and the chest's masses, each lesion once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cbir_node.analyses.chest.anatomy import ChestAnatomy, Part
from cbir_node.analyses.chest.masses import Opacity, find_opacities
from cbir_node.analyses.nodule.candidates import contains, find_candidates, standard_copy
from cbir_node.analyses.nodule.detector import Detector
from cbir_node.analyses.nodule.measuring import SOLID, measure
from cbir_node.analyses.nodule.shapes import center_of, overlap, radius_of, widened
from cbir_node.imaging.diameters import axial_diameters_mm
from cbir_node.imaging.masks import voxels_mm
from cbir_node.imaging.volume import Volume

SMALLEST_MM = 3.0
MOST_NODULES = 100

_DOUBT_LOGITS = 1.0
MASS_MM = 30.0
"""The diameter that parts a nodule from a mass."""
_MASS_RIM_MM = 3.0
_LARGEST_LEARNED_MM = 42.0


@dataclass(frozen=True, slots=True, eq=False)
class Lesion:
    mask: Volume
    doubtful: bool = False
    marked: bool = False
    widespread: bool = False


def detect(ct: Volume, anatomy: ChestAnatomy, detector: Detector) -> list[Lesion]:
    """Find the nodules, the masses and any widespread opacity."""
    sure = detector.threshold + _DOUBT_LOGITS
    nodules = [Lesion(mask, doubtful=logit < sure) for mask, logit in find_nodules(ct, anatomy, detector)]
    return merged([one for one in nodules if not _is_unlikely_mass(ct, one)], find_opacities(ct, anatomy))


def find_nodules(ct: Volume, anatomy: ChestAnatomy, detector: Detector) -> list[tuple[Volume, float]]:
    """Return the mask and the logit of the likeliest `MOST_NODULES`, likeliest first."""
    copy = standard_copy(ct, anatomy.search_region)
    blobs, logits = detector.rate(copy, find_candidates(copy, anatomy.search_region))
    pending = logits > detector.threshold
    found: list[tuple[Volume, float]] = []
    while pending.any() and len(found) < MOST_NODULES:
        first = int(pending.argmax())
        pending[first] = False
        mask = detector.outline(ct, blobs.centers_mm[first], float(blobs.radii_mm[first]))
        if mask is None:
            continue
        # A much larger blob at the same place may be the whole of which this is a part.
        pending &= ~contains(mask, blobs.centers_mm) | (blobs.radii_mm > 1.5 * radius_of(mask))
        same = [other for other in found if overlap(mask, other[0])]
        if _is_plausible(mask, anatomy) and all(radius_of(mask) > 1.3 * radius_of(part) for part, _ in same):
            logit = max([float(logits[first]), *(logit for _, logit in same)])
            found = [other for other in found if other not in same] + [(mask, logit)]
    return sorted(found, key=lambda pair: -pair[1])


def merged(nodules: Sequence[Lesion], opacities: Sequence[Opacity]) -> list[Lesion]:
    """Join both searches. The detector's outline is the finer, but only the chest's holds a whole mass."""
    kept, large = list(nodules), []
    for opacity in opacities:
        # What touches a mass is a lobule or a spicule of it.
        margin_mm, share = (0.0, 0.5) if opacity.widespread else (_MASS_RIM_MM, 0.1)
        extent = widened(opacity.mask, margin_mm)
        parts = [nodule for nodule in kept if overlap(nodule.mask, extent, share)]
        is_mass = opacity.widespread or axial_diameters_mm(opacity.mask)[0] >= MASS_MM
        whole = [part for part in parts if radius_of(part.mask) > 0.7 * radius_of(opacity.mask)]
        if is_mass or not whole:
            kept = [nodule for nodule in kept if nodule not in parts]
            doubtful = opacity.doubtful and all(part.doubtful for part in whole)
            large.append(Lesion(opacity.mask, doubtful, widespread=opacity.widespread))
    return large + kept


def _is_unlikely_mass(ct: Volume, nodule: Lesion) -> bool:
    """Tell a doubtful solid finding that is larger than nearly all that the judge has seen.

    That is left to the chest's search for masses. Breathing can make one of the dome of the diaphragm.
    """
    return (
        nodule.doubtful
        and axial_diameters_mm(nodule.mask)[0] > _LARGEST_LEARNED_MM
        and measure(ct, nodule.mask).texture == SOLID
    )


def _is_plausible(mask: Volume, anatomy: ChestAnatomy) -> bool:
    """Rule out specks, spurs of bone, and what lies mostly in the abdomen or the mediastinum."""
    return (
        axial_diameters_mm(mask)[0] >= SMALLEST_MM
        and anatomy.share_in(mask, Part.BONE) < 0.35
        and contains(anatomy.search_region, voxels_mm(mask)).mean() > 0.5
        and bool(contains(anatomy.search_region, np.atleast_2d(center_of(mask)))[0])
    )
