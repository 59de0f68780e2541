"""Finding the brain in a scan: the affine transform from the template to the patient."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from cbir_node.analyses.brain.template import CEREBELLUM, VOXEL_MM, Template
from cbir_node.errors import NotEligible
from cbir_node.imaging.masks import largest_piece
from cbir_node.imaging.registration import Transform, align
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import smoothed
from cbir_node.imaging.volume import Grid, Volume, transform_points

_CROWN_MM = 130
_TURNS_DEGREES = list(product(range(-45, 46, 15), (-20, 0, 20), (-25, 0, 25)))
_SHIFTS_MM = np.array(list(product((-8, 0, 8), range(-24, 25, 8), range(-24, 25, 8))), dtype=float)
_SIZES = (0.62, 1.25)
_LARGEST_TURN_DEGREES = 65
_LEAST_COVERED = 0.75


def standardized(scan: Volume) -> Volume:
    """The scan at `VOXEL_MM`, along its own axes. The order in which they were stored no longer matters."""
    scan = scan.canonical()
    spacing_mm = scan.grid.spacing_mm
    # A box of width w has the variance w^2 / 12.
    sigma_mm = np.sqrt(np.maximum(VOXEL_MM**2 - spacing_mm**2, 0) / 12)
    blurred = smoothed(scan, sigma_mm, np.maximum(VOXEL_MM / spacing_mm + 1e-3, 1).astype(int))
    steps = VOXEL_MM / blurred.grid.spacing_mm
    slices, rows, columns = ((np.array(blurred.values.shape) - 1) / steps + 1.01).astype(int).tolist()
    result = resample(blurred, Grid((slices, rows, columns), blurred.index_to_patient_mm * [*steps, 1]))
    return result.with_values(np.maximum(np.nan_to_num(result.values), 0))


def rough_pose(scan: Volume, model: Volume, template: Template) -> Transform:
    """The best of some thousand poses of `model`, an image in template space, near the top of the head."""
    near = template.outside_mm.values[::7, ::7, ::7] <= 6
    expected = smoothed(model, 4, 7)
    points_mm = expected.grid.to_patient(np.argwhere(near))
    middle_mm = points_mm.mean(axis=0)
    pattern = expected.values[near] - expected.values[near].mean()
    blurred = smoothed(scan, 4)
    framed = np.pad(blurred.values, 1)
    centers_mm = _crown_center(blurred) + _SHIFTS_MM
    centers = np.rint(blurred.grid.to_index(centers_mm)).astype(np.int32) + 1
    to_index = np.linalg.inv(blurred.index_to_patient_mm[:3, :3])

    best, pose = -np.inf, np.eye(4)
    # The template is a tenth larger than most brains.
    for turn in 0.91 * Rotation.from_euler("xyz", _TURNS_DEGREES, degrees=True).as_matrix():
        offsets = np.rint((points_mm - middle_mm) @ (to_index @ turn).T).astype(np.int32)
        indices = centers.T[:, :, None] + offsets.T[:, None, :]
        seen = framed.ravel()[np.ravel_multi_index(tuple(indices), framed.shape, mode="clip")]
        fits = seen @ pattern / (seen.std(axis=1) + 1e-20)
        if fits.max() > best:
            best = fits.max()
            pose[:3, :3], pose[:3, 3] = turn, centers_mm[fits.argmax()] - turn @ middle_mm
    return pose


def refined_pose(
    scan: Volume, model: Volume, template: Template, start: Transform, *, step: int
) -> Transform:
    """The affine fit of `model`, judged at every `step`th voxel of the brain and its dark rim."""
    sigma_mm = 0.4 * step * VOXEL_MM
    fixed = smoothed(model, sigma_mm, step)
    mask = fixed.with_values(template.outside_mm.values[::step, ::step, ::step] <= 4)
    return align(fixed, mask, smoothed(scan, sigma_mm), start, freedom="affine", metric="mutual information")


def rigid_fit(source_mm: NDArray[np.float64], target_mm: NDArray[np.float64]) -> Transform:
    """The rotation and shift that best take points (n, 3) to their partners. It never mirrors."""
    known = np.isfinite(source_mm + target_mm).all(axis=1)
    source_mm, target_mm = source_mm[known], target_mm[known]
    rotation = Rotation.align_vectors(target_mm - target_mm.mean(axis=0), source_mm - source_mm.mean(axis=0))[
        0
    ]
    transform = np.eye(4)
    transform[:3, :3] = rotation.as_matrix()
    transform[:3, 3] = target_mm.mean(axis=0) - rotation.apply(source_mm.mean(axis=0))
    return transform


def check_pose(pose: Transform, scan: Grid, template: Template) -> None:
    """Refuse a transform that no head could need, and a scan that misses part of the brain."""
    left, sizes, right = np.linalg.svd(pose[:3, :3])
    if np.linalg.det(pose[:3, :3]) <= 0 or not _SIZES[0] < sizes.min() <= sizes.max() < _SIZES[1]:
        raise NotEligible(
            f"The brain template fits only at {sizes.min():.2f} to {sizes.max():.2f} times its size; the "
            f"limits are {_SIZES[0]} and {_SIZES[1]}. This is not an adult's brain, or its spacing is wrong."
        )
    turn = np.degrees(Rotation.from_matrix(left @ right).magnitude())
    if turn > _LARGEST_TURN_DEGREES:
        raise NotEligible(
            f"The brain template fits only when turned by {turn:.0f} degrees; the limit is "
            f"{_LARGEST_TURN_DEGREES}. Check ImageOrientationPatient and the patient's position."
        )
    labels = template.labels.cropped((slice(None, None, 3),) * 3)
    named = (labels.values > 0) & (labels.values < CEREBELLUM)
    indices = scan.to_index(transform_points(pose, labels.grid.to_patient(np.argwhere(named))))
    inside = ((indices > -1) & (indices < scan.shape)).all(axis=1)
    numbers = labels.values[named] - 1
    missing = np.bincount(numbers, ~inside) / np.maximum(np.bincount(numbers), 1)
    if missing.max() > 1 - _LEAST_COVERED:
        raise NotEligible(
            f"The images miss {missing.max():.0%} of the {template.regions[missing.argmax()].name}. "
            "Send a series that covers the whole brain."
        )


def around_brain(scan: Volume, pose: Transform, template: Template) -> Volume:
    """The scan in a box that holds the brain with a margin, and is 0 where the scan ends."""
    outside = template.outside_mm
    rim_mm = outside.grid.to_patient(np.argwhere((outside.values > 8) & (outside.values <= 12)))
    indices = scan.grid.to_index(transform_points(pose, rim_mm))
    start = np.floor(indices.min(axis=0))
    slices, rows, columns = (np.ceil(indices.max(axis=0)) - start + 1).astype(int).tolist()
    matrix = scan.index_to_patient_mm.copy()
    matrix[:3, 3] = scan.grid.to_patient(start)
    return resample(scan, Grid((slices, rows, columns), matrix))


def _crown_center(blurred: Volume) -> NDArray[np.float64]:
    """The centroid of the top of the largest bright object, which leaves out the neck and shoulders."""
    coarse = blurred.cropped((slice(None, None, 3),) * 3)
    values = coarse.values
    if not values.max() > values.min():
        raise NotEligible("The images are blank.")
    head = largest_piece(values > 0.4 * np.median(values[values > values.mean()]))
    points_mm = coarse.grid.to_patient(np.argwhere(head))
    return np.asarray(points_mm[points_mm[:, 2] > points_mm[:, 2].max() - _CROWN_MM].mean(axis=0))
