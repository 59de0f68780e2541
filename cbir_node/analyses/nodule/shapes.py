"""The center and size of a lesion's mask, and whether two masks show one lesion."""

import numpy as np
from numpy.typing import ArrayLike

from cbir_node.analyses.nodule.candidates import contains
from cbir_node.analyses.nodule.patches import Points
from cbir_node.domain.finding import ball_radius_mm
from cbir_node.imaging import masks
from cbir_node.imaging.masks import voxels_mm
from cbir_node.imaging.volume import Volume

_SAME_CENTER_MM = 3.0


def center_of(mask: Volume) -> Points:
    return mask.grid.to_patient(np.argwhere(mask.values).mean(axis=0))


def radius_of(mask: Volume) -> float:
    """Return the radius in mm of the ball with the same volume."""
    return ball_radius_mm(np.count_nonzero(mask.values) * mask.grid.voxel_ml)


def reach_of(mask: Volume) -> float:
    """Return the distance in mm from the center within which nearly all of the mask lies."""
    points_mm = voxels_mm(mask)
    return max(float(np.percentile(np.linalg.norm(points_mm - points_mm.mean(axis=0), axis=1), 95)), 1.5)


def overlap(first: Volume, second: Volume, least_share: float = 0.3) -> bool:
    """Tell whether two masks are of one lesion: they share their center, or much of the smaller."""
    (low, high), (other_low, other_high) = first.grid.bounds_mm, second.grid.bounds_mm
    if (low > other_high + _SAME_CENTER_MM).any() or (other_low > high + _SAME_CENTER_MM).any():
        return False
    small, large = sorted((first, second), key=radius_of)
    apart_mm = np.linalg.norm(center_of(small) - center_of(large))
    return bool(contains(large, voxels_mm(small)).mean() > least_share or apart_mm < _SAME_CENTER_MM)


def padded(mask: Volume, voxels: ArrayLike) -> Volume:
    """Return the mask with so many empty voxels at each end of all axes, or of each."""
    margins = np.broadcast_to(voxels, 3)
    shift = np.eye(4)
    shift[:3, 3] = -margins
    return Volume(np.pad(mask.values, margins[:, None].repeat(2, axis=1)), mask.index_to_patient_mm @ shift)


def widened(mask: Volume, margin_mm: float) -> Volume:
    """Return the mask with all that lies within the margin of it."""
    spacing_mm = mask.grid.spacing_mm
    roomy = padded(mask, np.ceil(margin_mm / spacing_mm).astype(int))
    return roomy.with_values(masks.dilated(roomy.values, spacing_mm, margin_mm))
