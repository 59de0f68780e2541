"""The four types of Zhang et al., from what a nodule touches in three dimensions."""

import numpy as np

from cbir_node.analyses.nodule.shapes import radius_of
from cbir_node.imaging import masks
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.resampling import AIR_HU, resample
from cbir_node.imaging.smoothing import smoothed
from cbir_node.imaging.volume import Grid, Volume

WELL_CIRCUMSCRIBED, VASCULARIZED = "well-circumscribed", "vascularized"
JUXTA_PLEURAL, PLEURAL_TAIL = "juxta-pleural", "pleural tail"

_SURROUND_MM = 20.0
_WALL_HU = -400.0
_THICKEST_VESSEL_MM = 8.0
_CONTACT_MM = 2.0
_STRAND_CONTRAST_HU = 110.0
_LONGEST_TAIL_MM = 15.0
_SHORTEST_VESSEL_MM = 6.0


def attachment(ct: Volume, lungs: Volume, mask: Volume) -> str:
    """Classify a nodule by what it touches.

    Contact with the pleura counts first, then a strand that ends on it, then any other strand.

    `lungs` is a coarse mask, which only has to tell the chest wall from a large vessel.
    """
    step_mm = max(0.9, radius_of(mask) / 12)
    low_mm, high_mm = np.clip(mask.grid.bounds_mm + np.array([[-1], [1]]) * _SURROUND_MM, *ct.grid.bounds_mm)
    grid = Grid.covering(low_mm, np.maximum(high_mm - step_mm, low_mm), step_mm)
    hu = smoothed(resample(ct, grid, outside=AIR_HU), 0.5).values
    nodule = resample(mask, grid).values
    wall = _wall((hu > _WALL_HU) & ~nodule, resample(lungs, grid).values, step_mm)
    if np.count_nonzero(wall & masks.dilated(nodule, step_mm, max(_CONTACT_MM, step_mm))) * step_mm**3 >= 2:
        return JUXTA_PLEURAL
    from_nodule_mm, from_wall_mm = (masks.distance_mm(part, step_mm, _SURROUND_MM) for part in (nodule, wall))
    blur_mm = 1.2 + 0.3 * ct.grid.spacing_mm.max()
    around = (from_nodule_mm > blur_mm) & (from_wall_mm > blur_mm + 0.5)
    if not around.any():
        return WELL_CIRCUMSCRIBED
    low_hu, lung_hu = np.percentile(np.sort(hu[around]), [16, 50])  # numpy sorts more quickly than it selects
    strands = hu > lung_hu + max(_STRAND_CONTRAST_HU, 3 * (lung_hu - low_hu))
    labels, _ = masks.pieces(around & strands, np.ones((3, 3, 3), bool))
    found = WELL_CIRCUMSCRIBED
    for label in np.setdiff1d(labels[from_nodule_mm <= blur_mm + step_mm], 0):
        strand = labels == label
        out_mm, to_wall_mm = from_nodule_mm[strand], from_wall_mm[strand]
        if (out_mm[to_wall_mm <= blur_mm + 0.5 + step_mm] <= _LONGEST_TAIL_MM).any() and _is_bridge(
            out_mm, to_wall_mm
        ):
            return PLEURAL_TAIL
        if out_mm.max() >= _SHORTEST_VESSEL_MM:
            found = VASCULARIZED
    return found


def _is_bridge(from_nodule_mm: np.ndarray, from_wall_mm: np.ndarray) -> bool:
    """Tell whether most of a strand lies on the shortest way between nodule and wall.

    A vessel strays from that way.
    """
    way_mm = from_nodule_mm + from_wall_mm
    return bool(np.median(way_mm) <= way_mm.min() + 3)


def _wall(dense: Mask, lungs: Mask, step_mm: float) -> Mask:
    """Find the chest wall: dense tissue that is thicker than a vessel, and lies mostly outside the lungs."""
    radius_mm = _THICKEST_VESSEL_MM / 2
    labels, sizes = masks.pieces(masks.eroded(dense, step_mm, radius_mm))
    outside = np.bincount(labels[~lungs], minlength=len(sizes))
    return dense & masks.dilated(((outside > sizes / 2) & (sizes > 0))[labels], step_mm, radius_mm + 0.5)
