"""A small picture of the lungs that outlives the DICOM, by which two scans of one chest are registered."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cbir_node.analyses.chest.anatomy import ChestAnatomy
from cbir_node.analyses.contract import Alignment, Points
from cbir_node.errors import NotEligible
from cbir_node.imaging import masks
from cbir_node.imaging.registration import Transform, align, center_of_mass_mm, correlation, covered, inverse
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import smoothed
from cbir_node.imaging.volume import Grid, Volume, transform_points
from cbir_node.imaging.warping import Level, deform

_STEP_MM = 4.5
_MARGIN_MM = 18.0
_LEVELS = 31
"""0 is outside the lungs' place. Within it, 1 is tissue and this is air. Few levels compress well."""
_SLIDE_MM = 9.0
_LEAST_SHARED_MM = 60.0
_LEAST_FIT = 0.85
_WARP = Level(2, 20, 18, 16, 5), Level(1, 10, 9, 10, 3)


def landmark(anatomy: ChestAnatomy) -> Volume:
    """Keep how much air there is at each place in the lungs. It shows no skin, and takes some 50 kB."""
    ct, lungs = anatomy.lungs.ct, anatomy.sides.values > 0
    low_mm, high_mm = ct.cropped(masks.bounding_box(lungs)).grid.bounds_mm
    corners_mm = np.clip([low_mm - _MARGIN_MM, high_mm + _MARGIN_MM - _STEP_MM], *ct.grid.bounds_mm)
    grid = Grid.covering(corners_mm[0], corners_mm[1], _STEP_MM)
    near = ct.with_values(masks.dilated(lungs, ct.grid.spacing_mm, _STEP_MM))
    air = resample(smoothed(ct.with_values(np.clip(-ct.values / 1000, 0, 1) * near.values), 1.5), grid)
    return air.with_values(
        (np.rint(1 + air.values * (_LEVELS - 1)) * resample(near, grid).values).astype(np.uint8)
    )


def align_chests(later: Volume, later_mm: Points, earlier: Volume, earlier_mm: Points) -> Alignment:
    """Carry points from one landmark to another. Raises `NotEligible` where the two chests do not fit."""
    fixed, moving = _air(later), _air(earlier)
    affine = _affine(fixed, moving)
    back = inverse(affine)
    shared = covered(fixed, moving.moved(back))
    # Where the earlier scan ends, the later stands in for it, so that the cut pulls at nothing.
    placed = fixed.with_values(
        np.where(shared, resample(moving.moved(back), fixed.grid).values, fixed.values)
    )
    warp = deform(fixed, placed, _WARP)
    if (fit := correlation(fixed.values[shared], warp.pull(placed).values[shared])) < _LEAST_FIT:
        raise NotEligible(
            f"The lungs differ too much: they correlate at {fit:.2f}, and {_LEAST_FIT} is needed."
        )

    def shift_mm(points_mm: Points) -> Points:
        indices = fixed.grid.to_index(points_mm).T
        shift = [ndimage.map_coordinates(part, indices, order=1, mode="nearest") for part in warp.shift]
        return np.asarray(np.transpose(shift) @ fixed.index_to_patient_mm[:3, :3].T)

    carried_mm = transform_points(affine, later_mm + shift_mm(later_mm))
    returned_mm = transform_points(back, earlier_mm)
    returned_mm -= shift_mm(returned_mm)
    return Alignment(
        carried_mm,
        _is_shown(later, later_mm, earlier, carried_mm),
        _is_shown(earlier, earlier_mm, later, returned_mm),
    )


def _air(stored: Volume) -> Volume:
    return stored.with_values(np.maximum(stored.values.astype(np.float32) - 1, 0) / (_LEVELS - 1))


def _affine(fixed: Volume, moving: Volume) -> Transform:
    """Slide one chest along the other, since either may be cut, and refine the best place."""
    fixed, moving = (smoothed(one, _STEP_MM, 2) for one in (fixed, moving))
    centers_mm = [center_of_mass_mm(one) for one in (fixed, moving)]
    lengths_mm = [np.ptp(one.grid.bounds_mm[:, 2]) for one in (fixed, moving)]
    reach = int((abs(lengths_mm[0] - lengths_mm[1]) / 2 + 30) / _SLIDE_MM)
    starts = np.tile(np.eye(4), (2 * reach + 1, 1, 1))
    starts[:, :3, 3] = (
        centers_mm[1] - centers_mm[0] + np.outer(np.arange(-reach, reach + 1), (0, 0, _SLIDE_MM))
    )

    def fit(start: Transform) -> float:
        placed = moving.moved(inverse(start))
        shared = covered(fixed, placed)
        is_enough = int(shared.any(axis=(1, 2)).sum()) * 2 * _STEP_MM >= _LEAST_SHARED_MM
        return correlation(fixed.values[shared], resample(placed, fixed.grid).values[shared]) * is_enough

    start = max(starts, key=fit)
    if fit(start) <= 0:
        raise NotEligible(f"The two scans share less than {_LEAST_SHARED_MM:g} mm of the lungs.")
    shared = fixed.with_values(covered(fixed, moving.moved(inverse(start))))
    return align(fixed, shared, moving, start, freedom="affine", metric="correlation", first_step_mm=4.0)


def _is_shown(own: Volume, own_mm: Points, other: Volume, other_mm: Points) -> NDArray[np.bool_]:
    """Tell for each point whether the other scan shows its place. In a lung, it must show lung near there."""

    def lookup(stored: Volume, values: masks.Mask, points_mm: Points) -> NDArray[np.bool_]:
        return np.asarray(ndimage.map_coordinates(values, stored.grid.to_index(points_mm).T, order=0), bool)

    near_lung = masks.dilated(other.values > 0, _STEP_MM, _STEP_MM)
    is_inside = lookup(other, np.ones_like(near_lung), other_mm)
    return is_inside & (lookup(other, near_lung, other_mm) | ~lookup(own, own.values > _LEVELS // 2, own_mm))
