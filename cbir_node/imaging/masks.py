"""Morphology in millimeters, on boolean arrays indexed (z, y, x)."""

from functools import lru_cache, reduce
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull, QhullError

from cbir_node.imaging.runs import Pieces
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
    """Dilate a mask by a ball.

    Rows are packed into bits, so that one operation moves 64 voxels. The ball is a bundle of rows: its
    longest are laid down first, and all is widened by one voxel before the next shorter ones are added.
    """
    slices, rows, columns = mask.shape
    z_mm, y_mm, x_mm = np.broadcast_to(np.asarray(spacing_mm, dtype=float), 3).tolist()
    reach_z, reach_y, by_length = _ball(z_mm, y_mm, x_mm, float(radius_mm))
    words = (columns + len(by_length) + 63) // 64  # the spare bits keep one row from spreading into the next
    packed = np.zeros((slices + 2 * reach_z, rows + 2 * reach_y, words), dtype="<u8")
    own = packed[reach_z : reach_z + slices, reach_y : reach_y + rows]
    own.view(np.uint8)[..., : (columns + 7) // 8] = np.packbits(mask, axis=2, bitorder="little")
    result = np.zeros_like(own)
    flat = result.reshape(-1)
    for index, places in enumerate(by_length):
        if index:
            to_next, to_last = flat[:-1] >> 63, flat[1:] << 63
            flat |= flat << 1 | flat >> 1
            flat[1:] |= to_next
            flat[:-1] |= to_last
        for z, y in places:
            result |= packed[z : z + slices, y : y + rows]
    return np.unpackbits(result.view(np.uint8), axis=2, count=columns, bitorder="little").view(bool)


@lru_cache(maxsize=256)
def _ball(z_mm: float, y_mm: float, x_mm: float, radius_mm: float) -> tuple[int, int, list[list[list[int]]]]:
    """Return a ball's reach in slices and in rows, and the (z, y) of its rows by falling length."""
    radius_mm += 1e-3
    reach_z, reach_y, reach_x = (int(radius_mm / step_mm) for step_mm in (z_mm, y_mm, x_mm))
    z, y = np.ogrid[-reach_z : reach_z + 1, -reach_y : reach_y + 1]
    room = radius_mm**2 - (z * z_mm) ** 2 - (y * y_mm) ** 2
    halves = np.where(room >= 0, np.floor(np.sqrt(np.abs(room)) / x_mm), -1)
    return reach_z, reach_y, [np.argwhere(halves == half).tolist() for half in range(reach_x, -1, -1)]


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
    return np.asarray(_inside_faces(faces, mask.shape))


@numba.njit(cache=True, fastmath=True, nogil=True)
def _distances(mask: NDArray[np.uint8], steps_mm: Floats, limit_mm: float, result: Floats) -> None:
    """Fill `result` with the distances to the mask.

    It makes three passes of squared distances, one slice at a time so that they stay in the cache.
    """
    slices, rows, columns = mask.shape
    reach_z, reach_y, reach_x = (
        int(limit_mm / steps_mm[0]),
        int(limit_mm / steps_mm[1]),
        int(limit_mm / steps_mm[2]),
    )
    far, width = np.float32((2 * limit_mm + 1) ** 2), columns + reach_x
    start, size = (reach_y + 1) * width, rows * width
    first, second = np.full((2, size + 2 * start), far, dtype=np.float32)
    plane = np.empty(rows * columns, dtype=np.float32)
    for z in range(slices):
        plane[:] = far
        for other in range(max(z - reach_z, 0), min(z + reach_z + 1, slices)):
            source, cost = mask[other].ravel(), np.float32(((other - z) * steps_mm[0]) ** 2)
            for i in range(len(plane)):
                plane[i] = min(plane[i], cost if source[i] else far)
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
def _spread(
    squares: Floats, spread: Floats, start: int, size: int, stride: int, reach: int, step_mm: float
) -> None:
    target = spread[start : start + size]
    target[:] = np.finfo(np.float32).max
    for steps in range(reach + 1):
        before, after = squares[start - steps * stride :], squares[start + steps * stride :]
        cost = np.float32((steps * step_mm) ** 2)
        for i in range(size):
            target[i] = min(target[i], min(before[i], after[i]) + cost)


@numba.njit(cache=True, fastmath=True, nogil=True)
def _inside_faces(faces: NDArray[np.float64], shape: tuple[Any, ...]) -> Mask:
    """Cut each row down to what lies within every face. A face along the rows counts as slightly tilted."""
    inside = np.zeros(shape, dtype=np.bool_)
    ends, rows = np.empty((2, shape[1])), np.arange(shape[1]) * 1.0
    for z in range(shape[0]):
        ends[0], ends[1] = 0.0, shape[2] - 1.0  # the first is negated, so that both are minima
        for face in range(len(faces)):
            slope, end = max(abs(faces[face, 2]), 1e-12), ends[int(faces[face, 2] >= 0)]
            room, per_row = (1e-6 - faces[face, 0] * z - faces[face, 3]) / slope, faces[face, 1] / slope
            for y in range(len(rows)):
                end[y] = min(end[y], room - per_row * rows[y])
        for y in range(shape[1]):
            if -ends[0, y] <= ends[1, y]:
                inside[z, y, int(np.ceil(-ends[0, y])) : int(ends[1, y]) + 1] = True
    return inside
