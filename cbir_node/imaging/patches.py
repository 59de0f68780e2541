"""Samples a small pattern of points around each of many places in a volume. Its edges continue for ever."""

import numba
import numpy as np

from cbir_node.imaging.resampling import Floats, Matrix, between, in_cell
from cbir_node.imaging.volume import Volume


def sample_around(volume: Volume, centers_mm: Matrix, axes_mm: Matrix, offsets: Floats) -> Floats:
    """Sample one pattern of (3, points) offsets around each of (n, 3) centers, linearly, as (n, points).

    `axes_mm` is (n, 3, 3), and takes the offsets to the patient's axes.
    """
    axes = np.linalg.inv(volume.index_to_patient_mm)[:3, :3] @ axes_mm
    centers = volume.grid.to_index(centers_mm).astype(np.float32)
    return _sample_around(np.ascontiguousarray(volume.values), centers, axes.astype(np.float32), offsets)


def sample_boxes(values: Floats, z: Matrix, y: Matrix, x: Matrix) -> Floats:
    """Sample n lattices that lie along the array's axes, as (n, z, y, x). This is the quicker way for them.

    Each of `z`, `y` and `x` has a row of fractional indices for each lattice.
    """
    z, y, x = (own.clip(0, size - 1) for own, size in zip((z, y, x), values.shape, strict=True))
    return _sample_boxes(np.ascontiguousarray(values), z, y, x)


@numba.njit(cache=True, fastmath=True, nogil=True, error_model="numpy")
def _sample_around(values: Floats, centers: Floats, axes: Floats, offsets: Floats) -> Floats:
    """Interpolate at (3, points) offsets from each center. The two loops apart run twice as fast as one."""
    count, flat = offsets.shape[1], values.ravel()
    result = np.empty((len(centers), count), np.float32)
    corners, shares = np.empty(count, np.uint32), np.empty((3, count), np.float32)
    depth, height, width = values.shape
    strides = (height * width * (depth > 1), width * (height > 1), int(width > 1))
    dz, dy, dx = np.uint64(strides[0]), np.uint64(strides[1]), np.uint64(strides[2])
    xs, ys, zs = offsets[0], offsets[1], offsets[2]
    for n in range(len(centers)):
        corners[:] = 0
        for axis in range(3):
            center, (a, b, c), share = centers[n, axis], axes[n, axis], shares[axis]
            last, stride = np.float32(values.shape[axis] - 1), np.uint32(strides[axis])
            last_corner = max(last - np.float32(1), np.float32(0))
            for i in range(count):
                index = min(max(center + a * xs[i] + b * ys[i] + c * zs[i], np.float32(0)), last)
                corner = min(np.floor(index), last_corner)
                share[i] = index - corner
                corners[i] += np.uint32(np.int32(corner)) * stride
        for i in range(count):
            low, w, v, u = np.uint64(corners[i]), shares[0, i], shares[1, i], shares[2, i]
            result[n, i] = in_cell(flat, low, dz, dy, dx, w, v, u)
    return result


@numba.njit(cache=True, fastmath=True, nogil=True)
def _sample_boxes(values: Floats, z: Matrix, y: Matrix, x: Matrix) -> Floats:
    """Interpolate each row of a lattice between its four neighbors, and then along itself."""
    result, flat = np.empty((len(z), z.shape[1], y.shape[1], x.shape[1]), np.float32), values.ravel()
    depth, height, width = values.shape
    dz, dy = np.uint64(height * width * (depth > 1)), np.uint64(width * (height > 1))
    lefts, shares = np.empty(x.shape[1], np.uint64), np.empty(x.shape[1], np.float32)
    line = np.zeros(width + 1, np.float32)
    for n in range(len(z)):
        for i in range(len(lefts)):
            lefts[i], shares[i] = _cell(x[n, i], width)
        first = lefts.min()
        # A loop of a multiple of eight turns vectorizes whole.
        count = np.uint64(min((np.int64(lefts.max() - first) + 9) // 8 * 8, width - np.int64(first)))
        for k in range(z.shape[1]):
            plane, w = _cell(z[n, k], depth)
            for j in range(y.shape[1]):
                row, v = _cell(y[n, j], height)
                for i in range(count):
                    low = plane * dz + row * dy + first + np.uint64(i)
                    near, far = (
                        between(flat[low], flat[low + dy], v),
                        between(flat[low + dz], flat[low + dz + dy], v),
                    )
                    line[i] = between(near, far, w)
                for i in range(len(lefts)):
                    left = lefts[i] - first
                    result[n, k, j, i] = between(line[left], line[left + np.uint64(1)], shares[i])
    return result


@numba.njit(inline="always")
def _cell(index: float, size: int) -> tuple[np.uint64, np.float32]:
    """Return the voxel at which an index's cell begins, and the share of the next."""
    low = max(min(int(index), size - 2), 0)
    return np.uint64(low), np.float32(index - low)
