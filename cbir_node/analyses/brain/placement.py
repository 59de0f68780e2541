"""Finding the brain in a scan: the affine transform from the template to the patient."""

from collections.abc import Iterator
from itertools import product

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from cbir_node.analyses.brain.template import CEREBELLUM, VOXEL_MM, Template
from cbir_node.errors import NotEligible
from cbir_node.imaging.cores import both, in_parallel
from cbir_node.imaging.masks import Mask, bounding_box, eroded, largest_piece
from cbir_node.imaging.registration import Transform, align, correlation
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import mean_within, smoothed
from cbir_node.imaging.volume import Grid, Volume, transform_points

_AIR_MM = 24
_AFFINE_BLUR_MM = 2.4
_CROWN_MM = 130
_MIDDLE_MM = 40
_FORWARD_DEGREES = list(product(range(-45, 46, 15), (-20, 0, 20), (-25, 0, 25)))
_BACKWARD_DEGREES = list(product(range(-45, 46, 15), (0,), (160, 180, 200)))
_USUAL_SIZE = 0.91
"""The template is a tenth larger than most brains."""
_SHIFTS_MM = np.array(list(product((-8, 0, 8), range(-24, 25, 8), range(-24, 25, 8))), dtype=float)
_SURE_FIT = 0.5
"""A brain that faces the other way fits at about 0.25."""
_SIZES = (0.62, 1.25)
_LARGEST_TURN_DEGREES = 55


def standardized(scan: Volume) -> Volume:
    """Resample a scan to `VOXEL_MM` along its own axes, so that their stored order no longer matters."""
    scan = scan.canonical()
    sparse = np.nan_to_num(scan.values[::4, ::4, ::4].astype(np.float32))
    if not sparse.max() > sparse.min():
        raise NotEligible("The images are blank.")
    # A PET's field of view may be 70 cm wide, and nearly all air.
    z, y, x = bounding_box(sparse > sparse.mean(), np.ceil(_AIR_MM / 4 / scan.grid.spacing_mm).astype(int))
    scan = scan.cropped(
        (slice(4 * z.start, 4 * z.stop), slice(4 * y.start, 4 * y.stop), slice(4 * x.start, 4 * x.stop))
    )
    spacing_mm = scan.grid.spacing_mm
    # A box of width w has the variance w^2 / 12.
    sigma_mm = np.sqrt(np.maximum(VOXEL_MM**2 - spacing_mm**2, 0) / 12)
    blurred = smoothed(scan, sigma_mm, np.maximum(VOXEL_MM / spacing_mm + 1e-3, 1).astype(int))
    steps = VOXEL_MM / blurred.grid.spacing_mm
    slices, rows, columns = ((np.array(blurred.values.shape) - 1) / steps + 1.01).astype(int).tolist()
    result = resample(blurred, Grid((slices, rows, columns), blurred.index_to_patient_mm * [*steps, 1]))
    return result.with_values(np.maximum(np.nan_to_num(result.values), 0))


def find_pose(
    scan: Volume, model: Volume, template: Template, *, depth_mm: float | None = None
) -> tuple[Transform, float]:
    """Find where `model`, an image in template space, lies in the scan, and how well details correlate.

    With `depth_mm`, only the details that lie so near the brain's surface count.

    A brain that faces backward fits fairly well, and would swap left and right. So that pose is tried too
    where there is doubt, and `check_pose` refuses it where it wins.
    """
    center_mm = _crown_center(scan)
    # Fat, vessels and hot spots may outshine the brain several times, and would decide the fit.
    middle = scan.cropped(scan.grid.box(center_mm - _MIDDLE_MM, center_mm + _MIDDLE_MM))
    scan = scan.with_values(np.minimum(scan.values, np.percentile(middle.values, 95)))
    core = eroded(template.outside_mm.values == 0, VOXEL_MM, 4)
    if depth_mm:
        core &= ~eroded(template.outside_mm.values == 0, VOXEL_MM, depth_mm)
    tried = []
    for start in _rough_poses(scan, center_mm, model, template):
        pose = refined_pose(scan, model, template, start)
        tried.append((pose, _fit(scan.moved(np.linalg.inv(pose).astype(np.float64)), model, core)))
        if tried[-1][1] >= _SURE_FIT:
            break
    return max(tried, key=lambda one: one[1])


def refined_pose(scan: Volume, model: Volume, template: Template, start: Transform) -> Transform:
    """Refine a pose by an affine fit of `model`.

    It is judged at every third voxel of the brain and its dark rim.
    """
    fixed = smoothed(model, _AFFINE_BLUR_MM, 3)
    mask = fixed.with_values(template.outside_mm.values[::3, ::3, ::3] <= 4)
    return align(
        fixed, mask, smoothed(scan, _AFFINE_BLUR_MM), start, freedom="affine", metric="mutual information"
    )


def rigid_fit(source_mm: NDArray[np.float64], target_mm: NDArray[np.float64]) -> Transform:
    """Find the rotation and shift that best take points (n, 3) to their partners. It never mirrors."""
    known = np.isfinite(source_mm + target_mm).all(axis=1)
    source_mm, target_mm = source_mm[known], target_mm[known]
    rotation = Rotation.align_vectors(target_mm - target_mm.mean(axis=0), source_mm - source_mm.mean(axis=0))[
        0
    ]
    transform = np.eye(4)
    transform[:3, :3] = rotation.as_matrix()
    transform[:3, 3] = target_mm.mean(axis=0) - rotation.apply(source_mm.mean(axis=0))
    return transform


def check_pose(pose: Transform, scan: Grid, template: Template, *, most_missing: float) -> None:
    """Refuse a transform that no head could need, and a scan that misses too much of any region."""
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
    if missing.max() > most_missing:
        raise NotEligible(
            f"The images miss {missing.max():.0%} of the {template.regions[missing.argmax()].name}. "
            "Send a series that covers the whole brain."
        )


def around_brain(scan: Volume, pose: Transform, template: Template) -> Volume:
    """Cut the scan to a box that holds the brain with a margin. The box is 0 where the scan ends."""
    outside = template.outside_mm
    rim_mm = outside.grid.to_patient(np.argwhere((outside.values > 8) & (outside.values <= 12)))
    indices = scan.grid.to_index(transform_points(pose, rim_mm))
    start = np.floor(indices.min(axis=0))
    slices, rows, columns = (np.ceil(indices.max(axis=0)) - start + 1).astype(int).tolist()
    matrix = scan.index_to_patient_mm.copy()
    matrix[:3, 3] = scan.grid.to_patient(start)
    return resample(scan, Grid((slices, rows, columns), matrix))


def _fit(placed: Volume, model: Volume, core: Mask) -> float:
    """Correlate ventricles, fissures and white matter, and not the outline that any round object shares."""
    seen = resample(placed, model.grid, outside=-1).values
    judged = core & (seen >= 0)

    def detail(values: NDArray[np.float32]) -> NDArray[np.float32]:
        fine, broad = (mean_within(values, judged, mm / VOXEL_MM, 2)[judged[::2, ::2, ::2]] for mm in (3, 12))
        return np.asarray(fine / np.maximum(broad, 1e-20))

    return correlation(*both(lambda: detail(seen), lambda: detail(model.values)))


def _rough_poses(
    scan: Volume, center_mm: NDArray[np.float64], model: Volume, template: Template
) -> Iterator[Transform]:
    """Yield the best of some thousand poses near the top of the head: facing forward, and then backward."""
    # The middle is left out, because ventricles come in every size.
    outside_mm = template.outside_mm.values[::7, ::7, ::7]
    near = (outside_mm <= 6) & ~eroded(outside_mm == 0, 7 * VOXEL_MM, 28)
    expected = smoothed(model, 4, 7)
    points_mm = expected.grid.to_patient(np.argwhere(near))
    middle_mm = points_mm.mean(axis=0)
    pattern = expected.values[near] - expected.values[near].mean()
    blurred = smoothed(scan, 4)
    framed = np.pad(blurred.values, 1)
    centers_mm = center_mm + _SHIFTS_MM
    centers = np.rint(blurred.grid.to_index(centers_mm)).astype(np.int32) + 1
    to_index = np.linalg.inv(blurred.index_to_patient_mm[:3, :3])

    def fits(turn: NDArray[np.float64]) -> NDArray[np.float32]:
        offsets = np.rint((points_mm - middle_mm) @ (to_index @ turn).T).astype(np.int32)
        seen = _values_around(framed, centers, offsets)
        return np.asarray(seen @ pattern / (seen.std(axis=1) + 1e-20))

    for angles in (_FORWARD_DEGREES, _BACKWARD_DEGREES):
        turns = _USUAL_SIZE * Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
        turn, center = divmod(int(np.argmax(in_parallel(fits, turns))), len(centers))
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = turns[turn], centers_mm[center] - turns[turn] @ middle_mm
        yield pose


@numba.njit(cache=True, nogil=True)
def _values_around(
    values: NDArray[np.float32], centers: NDArray[np.int32], offsets: NDArray[np.int32]
) -> NDArray[np.float32]:
    """Look up the voxel at each center plus each offset, as (centers, offsets). The edges continue."""
    found = np.empty((len(centers), len(offsets)), np.float32)
    for i in range(len(centers)):
        for j in range(len(offsets)):
            z = min(max(centers[i, 0] + offsets[j, 0], 0), values.shape[0] - 1)
            y = min(max(centers[i, 1] + offsets[j, 1], 0), values.shape[1] - 1)
            x = min(max(centers[i, 2] + offsets[j, 2], 0), values.shape[2] - 1)
            found[i, j] = values[z, y, x]
    return found


def _crown_center(scan: Volume) -> NDArray[np.float64]:
    """Find the centroid of the top of the largest bright object, which leaves out the neck and shoulders."""
    coarse = smoothed(scan, 4, 3)
    values = coarse.values
    head = largest_piece(values > 0.4 * np.median(values[values >= values.mean()]))
    points_mm = coarse.grid.to_patient(np.argwhere(head))
    return np.asarray(points_mm[points_mm[:, 2] > points_mm[:, 2].max() - _CROWN_MM].mean(axis=0))
