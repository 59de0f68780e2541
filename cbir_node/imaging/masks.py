"""Morphology in millimeters, on boolean arrays indexed (z, y, x)."""

from functools import lru_cache, reduce
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull, QhullError

from cbir_node.imaging.runs import Bits, Pieces, packed_rows
from cbir_node.imaging.volume import Box, Volume

Mask = NDArray[np.bool_]
Floats = NDArray[np.float32]

IN_SLICE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))
"""The structure with which `ndimage` treats each slice by itself."""


def distance_mm(mask: Mask, spacing_mm: ArrayLike, limit_mm: float) -> NDArray[np.float32]:
    """Compute each voxel's distance to the mask: exact up to the limit, and larger than the limit beyond.

    The cost grows with the limit. At a few centimeters it is a tenth of that of scipy's transform.
    """
    steps_mm = np.broadcast_to(np.asarray(spacing_mm, dtype=np.float32), 3).copy()
    result = np.empty(mask.shape, dtype=np.float32)
    _distances(np.ascontiguousarray(mask).view(np.uint8), steps_mm, limit_mm + 1e-3, result)
    return result


def dilated(mask: Mask, spacing_mm: ArrayLike, radius_mm: float) -> Mask:
    """Dilate a mask by a ball. Rows are packed into bits, so that one operation moves 64 voxels."""
    slices, rows, columns = mask.shape
    z_mm, y_mm, x_mm = np.broadcast_to(np.asarray(spacing_mm, dtype=float), 3).tolist()
    ball = _ball(z_mm, y_mm, x_mm, float(radius_mm))
    reach = ball.max(axis=0)
    packed = packed_rows(mask, reach.tolist())  # the spare bits keep one row from spreading into the next
    _, padded_rows, words = packed.shape
    starts = ((ball[:, 0] + reach[0]) * padded_rows + ball[:, 1] + reach[1]) * words
    result = np.zeros((slices, rows, words), dtype=packed.dtype)
    planes = result.reshape(slices, rows * words)
    _lay_rows(packed.ravel(), padded_rows * words, starts, ball[:, 2].copy(), planes)
    return np.unpackbits(result.view(np.uint8), axis=2, count=columns, bitorder="little").view(bool)


@lru_cache(maxsize=256)
def _ball(z_mm: float, y_mm: float, x_mm: float, radius_mm: float) -> NDArray[np.intp]:
    """Return the z, the y and the half length of each of a ball's rows, the longest first."""
    radius_mm += 1e-3
    reach_z, reach_y = int(radius_mm / z_mm), int(radius_mm / y_mm)
    z, y = np.mgrid[-reach_z : reach_z + 1, -reach_y : reach_y + 1].reshape(2, -1)
    room = radius_mm**2 - (z * z_mm) ** 2 - (y * y_mm) ** 2
    rows = np.column_stack([z, y, np.sqrt(np.abs(room)) / x_mm])[room >= 0].astype(np.intp)
    return rows[np.argsort(-rows[:, 2], kind="stable")]


def eroded(mask: Mask, spacing_mm: ArrayLike, radius_mm: float) -> Mask:
    """Erode a mask by a ball. The array's own edge does not erode."""
    return ~dilated(~mask, spacing_mm, radius_mm)


def closed(mask: Mask, spacing_mm: ArrayLike, radius_mm: float) -> Mask:
    """Fill every hollow of the mask that a ball of this radius cannot enter."""
    result = np.zeros_like(mask)
    if mask.any():
        box = bounding_box(mask)
        margins = np.broadcast_to(np.ceil(radius_mm / np.asarray(spacing_mm)).astype(int) + 1, 3)
        padded = np.pad(mask[box], [(margin, margin) for margin in margins])
        filled = eroded(dilated(padded, spacing_mm, radius_mm), spacing_mm, radius_mm)
        result[box] = filled[tuple(slice(margin, -margin) for margin in margins)]
    return result


def bounding_box(mask: Mask, margin: ArrayLike = 0) -> Box:
    """Find the index ranges of a mask that is not empty, widened by a margin in voxels and clipped."""
    plane = np.asarray(mask.any(axis=0))
    seen = mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0)
    z, y, x = (
        slice(max(present[0] - extra, 0), min(present[-1] + 1 + extra, size))
        for present, extra, size in zip(
            map(np.flatnonzero, seen), np.broadcast_to(margin, 3), mask.shape, strict=True
        )
    )
    return z, y, x


def areas(mask: Mask) -> NDArray[np.intp]:
    """Count a mask's voxels in each slice."""
    return np.array([np.count_nonzero(plane) for plane in mask], dtype=np.intp)


def center(mask: Mask) -> NDArray[np.float64]:
    """Return the mean index of a mask that is not empty."""
    plane = mask.sum(axis=0, dtype=np.uint16)
    profiles = areas(mask), plane.sum(axis=1), plane.sum(axis=0)
    return np.array([np.average(np.arange(len(counts)), weights=counts) for counts in profiles])


def among(labels: NDArray[np.uint8], *wanted: int) -> Mask:
    """Tell which voxels have one of a few labels. Held against an enum's member, numpy would widen them."""
    return np.asarray(reduce(np.logical_or, (labels == int(label) for label in wanted)))


def paint(labels: NDArray[np.uint8], where: Mask, label: int) -> None:
    """Do `labels[where] = label` without a branch for each voxel."""
    labels ^= (labels ^ np.uint8(label)) * where.view(np.uint8)


def voxels(mask: Mask) -> NDArray[np.intp]:
    """Return the indices of a mask's voxels as (n, axes), as `np.argwhere` does but several times quicker."""
    indices = [np.flatnonzero(mask)]
    for size in mask.shape[:0:-1]:
        indices[:1] = np.divmod(indices[0], size)
    return np.stack(indices).T


def voxels_mm(mask: Volume) -> NDArray[np.float64]:
    """Return the (n, 3) positions of a mask's voxels."""
    return mask.grid.to_patient(voxels(mask.values))


def pieces(mask: Mask, structure: Mask | None = None) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Label the connected pieces, and count each label's voxels. The background's count is 0."""
    found = Pieces(mask, structure)
    return found.labels(), found.sizes


def largest_piece(mask: Mask) -> Mask:
    found = Pieces(mask)
    return found.only(found.sizes.argmax())


def piece_at(mask: Mask, index: NDArray[np.intp]) -> Mask:
    """Keep the connected piece that holds this voxel."""
    seed = np.zeros(mask.shape, dtype=bool)
    seed[tuple(index)] = True
    return pieces_with(mask, seed)


def pieces_with(mask: Mask, seeds: Mask) -> Mask:
    """Keep the connected pieces of a mask that hold any of the seeds."""
    found = Pieces(mask)
    return found.painted(found.sums(seeds) > 0)


def filled_in_slices(mask: Mask) -> Mask:
    """Fill the holes in each slice of a mask."""
    gaps = Pieces(~mask, IN_SLICE)
    return ~gaps.painted(gaps.at_sides())


def convex_hull(mask: Mask) -> Mask:
    """Find the smallest convex mask that holds this one. A flat or empty mask is returned as it is."""
    is_seen, corners = mask.any(axis=2), []
    for way in (1, -1):
        # Only the end of a row that sticks out from the line between its neighbors' ends can be a corner.
        depths = np.pad(np.where(is_seen, mask[..., ::way].argmax(axis=2), np.inf), 1, constant_values=np.inf)
        own = depths[1:-1, 1:-1]
        z, y = np.nonzero(
            (2 * own < depths[2:, 1:-1] + depths[:-2, 1:-1])
            & (2 * own < depths[1:-1, 2:] + depths[1:-1, :-2])
        )
        corners.append([z, y, own[z, y] if way > 0 else mask.shape[2] - 1 - own[z, y]])
    try:
        faces = ConvexHull(np.hstack(corners).T).equations
    except (QhullError, ValueError):
        return mask
    # A face along the rows counts as slightly tilted.
    limits = np.array([-faces[:, 0], -faces[:, 1], 1e-6 - faces[:, 3]]) / np.maximum(
        np.abs(faces[:, 2]), 1e-12
    )
    before, after = (np.ascontiguousarray(limits[:, own]) for own in (faces[:, 2] < 0, faces[:, 2] >= 0))
    return np.asarray(_inside_faces(before, after, mask.shape))


@numba.njit(cache=True, nogil=True)
def _lay_rows(
    packed: Bits, plane: int, starts: NDArray[np.intp], halves: NDArray[np.intp], result: Bits
) -> None:
    """Dilate packed slices, which lie `plane` words apart, by a ball whose rows have these starts.

    The longest rows are laid down first, and all is widened by one voxel before shorter ones are added.
    """
    size, one, last = result.shape[1], np.uint64(1), np.uint64(63)
    before = np.zeros(size + 2, np.uint64)
    for z in range(len(result)):
        target = result[z]
        for row in range(len(starts)):
            source = packed[z * plane + starts[row] :]
            for i in range(size):
                target[i] |= source[i]
            for _ in range(halves[row] - (halves[row + 1] if row + 1 < len(starts) else 0)):
                for i in range(size):
                    before[i + 1] = target[i]
                for i in range(size):
                    word = before[i + 1]
                    target[i] = word | word << one | word >> one | before[i] >> last | before[i + 2] << last


@numba.njit(cache=True, fastmath=True, nogil=True)
def _distances(mask: NDArray[np.uint8], steps_mm: Floats, limit_mm: float, result: Floats) -> None:
    """Fill `result` with the distances to the mask.

    It makes three passes of squared distances, one slice at a time so that they stay in the cache.
    """
    slices, rows, columns = mask.shape
    reach_y, reach_x = int(limit_mm / steps_mm[1]), int(limit_mm / steps_mm[2])
    far, width = np.float32((2 * limit_mm + 1) ** 2), columns + reach_x
    start, size = (reach_y + 1) * width, rows * width
    first = np.full(size + 2 * start, far, dtype=np.float32)
    second = first.copy()  # rows unpacked from one array would not be known as contiguous
    _steps_along_z(mask.reshape(slices, rows * columns), result.reshape(slices, rows * columns))
    for z in range(slices):
        plane = result[z].ravel()
        for i in range(len(plane)):
            plane[i] = min((plane[i] * steps_mm[0]) ** 2, far)
        # Rows lie end to end with a margin between them, so that each pass is one long loop.
        for y in range(rows):
            for x in range(columns):
                first[np.uintp(start + y * width + x)] = plane[np.uintp(y * columns + x)]
        _spread(first, second, start, size, width, reach_y, steps_mm[1])
        _spread(second, first, start, size, 1, reach_x, steps_mm[2])
        for y in range(rows):
            line, target = first[start + y * width : start + (y + 1) * width], result[z, y]
            for x in range(columns):
                target[x] = np.sqrt(line[x])
            line[columns:] = far


@numba.njit(cache=True, fastmath=True, nogil=True)
def _steps_along_z(mask: NDArray[np.uint8], steps: Floats) -> None:
    """Count the steps to the nearest voxel of the mask in each column, in one sweep up and one down."""
    none, one = np.float32(1e6), np.float32(1)
    for z in range(len(mask)):
        own, below, inside = steps[z], steps[z - 1], mask[z]
        for i in range(len(own)):
            own[i] = np.float32(0) if inside[i] else below[i] + one if z else none
    for z in range(len(mask) - 2, -1, -1):
        own, above = steps[z], steps[z + 1]
        for i in range(len(own)):
            own[i] = min(own[i], above[i] + one)


@numba.njit(cache=True, fastmath=True, nogil=True)
def _spread(
    squares: Floats, spread: Floats, start: int, size: int, stride: int, reach: int, step_mm: float
) -> None:
    """Take the least sum of a square and its squared offset, from the largest offset inward.

    In this form every pass stores a new value. A store that is conditional is several times slower.
    """
    target = spread[start : start + size]
    target[:] = 1e30
    for steps in range(reach, -1, -1):
        before, after = squares[start - steps * stride :], squares[start + steps * stride :]
        cost = np.float32((2 * steps + 1) * step_mm**2)
        for i in range(size):
            target[i] = min(target[i] + cost, before[i], after[i])


@numba.njit(cache=True, fastmath=True, nogil=True)
def _inside_faces(before: NDArray[np.float64], after: NDArray[np.float64], shape: tuple[Any, ...]) -> Mask:
    """Cut each row down to what lies within every face.

    A face is a column of the factors of z, y and 1 that give the row's last x, or its negated first one.
    """
    inside = np.zeros(shape, dtype=np.bool_)
    for z in range(shape[0]):
        for y in range(shape[1]):
            first, last = -_nearest_face(before, z, y, 0.0), _nearest_face(after, z, y, shape[2] - 1.0)
            if first <= last:
                inside[z, y, int(np.ceil(first)) : int(last) + 1] = True
    return inside


@numba.njit(cache=True, fastmath=True, nogil=True)
def _nearest_face(faces: NDArray[np.float64], z: int, y: int, end: float) -> float:
    for face in range(faces.shape[1]):
        end = min(end, faces[0, face] * z + faces[1, face] * y + faces[2, face])
    return end
