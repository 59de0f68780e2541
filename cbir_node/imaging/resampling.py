"""Resampling in patient space. As in ITK, a volume reaches half a voxel past its outermost centers."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.cores import in_slabs
from cbir_node.imaging.volume import Grid, Volume

Floats = NDArray[np.float32]
Matrix = NDArray[np.float64]

AIR_HU = -1000.0
_HALF = 0.5 + 1e-7
"""A point midway between two voxels goes to the upper one, however the arithmetic has rounded it."""


def resample(volume: Volume, grid: Grid, *, outside: float = 0.0) -> Volume:
    """Resample a volume to another grid: linear for images, nearest neighbor for masks and labels."""
    dtype = volume.values.dtype
    is_image = dtype.kind == "f"
    if not (dtype == np.float32 and volume.values.flags.c_contiguous):  # it must be copied, so copy little
        margin_mm = volume.grid.spacing_mm.max()
        low_mm, high_mm = grid.bounds_mm
        volume = volume.cropped(volume.grid.box(low_mm - margin_mm, high_mm + margin_mm))
    if not volume.values.size:
        return Volume(np.full(grid.shape, outside, dtype), grid.index_to_patient_mm)
    to_source = np.linalg.inv(volume.index_to_patient_mm) @ grid.index_to_patient_mm
    steps = to_source.diagonal()[:3]
    if np.abs((to_source[:3, :3] - np.diag(steps)) * grid.shape).max() < 1e-7:
        places = [to_source[axis, 3] + steps[axis] * np.arange(grid.shape[axis]) for axis in range(3)]
        values = _along_axes(volume.values, places, outside)
    elif not is_image and dtype.itemsize > 2:  # float32 would round large labels
        labels, numbers = np.unique(volume.values, return_inverse=True)
        found = sample(numbers[None], to_source, grid.shape, nearest=True, outside=len(labels))[0]
        values = np.append(labels, int(outside))[found.astype(np.intp)]
    else:
        values = sample(volume.values[None], to_source, grid.shape, nearest=not is_image, outside=outside)[0]
    return Volume(values.astype(dtype, copy=False), grid.index_to_patient_mm)


def sample(
    channels: NDArray[Any],
    to_source: NDArray[np.floating[Any]],
    shape: tuple[int, int, int],
    *,
    shift: Floats | None = None,
    nearest: bool = False,
    outside: float | None = None,
) -> Floats:
    """Sample (n, z, y, x) channels at `to_source @ (index + shift)`, for each index of a shape.

    `shift` is (3, *shape). Without an `outside` value, the edges continue for ever.
    """
    source, matrix = np.ascontiguousarray(channels, np.float32), np.ascontiguousarray(to_source, np.float64)
    result = np.empty((len(source), *shape), np.float32)
    reach, fill = (np.inf, 0.0) if outside is None else (0.0, outside)
    in_slabs(
        lambda z: _sample(source, matrix, shift, nearest, reach, np.float32(fill), result, z.start, z.stop),
        shape,
    )
    return result


def _along_axes(values: NDArray[Any], places: list[NDArray[np.float64]], outside: float) -> NDArray[Any]:
    """Resample between grids whose axes are parallel. `places` has the fractional indices along each."""
    nearest = [np.floor(own + _HALF).astype(np.intp) for own in places]
    if values.dtype.kind == "f":
        source = np.ascontiguousarray(values, np.float32)
        z, y, x = (own.clip(0, size - 1) for own, size in zip(places, values.shape, strict=True))
        result = np.empty((len(z), len(y), len(x)), np.float32)
        in_slabs(lambda slab: _blend(source, z[slab], y, x, result[slab]), result.shape)
    else:
        result = values
        for axis in (2, 1, 0):
            result = result.take(nearest[axis], axis, mode="clip")
    for axis, own in enumerate(nearest):
        result.swapaxes(0, axis)[(own < 0) | (own >= values.shape[axis])] = outside
    return result


@numba.njit(cache=True, nogil=True)
def _blend(source: Floats, z: Matrix, y: Matrix, x: Matrix, result: Floats) -> None:
    """Interpolate a whole row between its four neighbors, and then along itself."""
    slices, rows, columns = source.shape
    first, last = int(x.min()), min(int(x.max()) + 1, columns - 1)
    lefts, shares = np.empty(len(x), np.uint32), np.empty(len(x), np.float32)
    for i in range(len(x)):
        lefts[i], shares[i] = int(x[i]) - first, x[i] - int(x[i])
    line = np.zeros(last - first + 2, np.float32)
    for k in range(len(z)):
        z0, z1, w = int(z[k]), min(int(z[k]) + 1, slices - 1), np.float32(z[k] - int(z[k]))
        for j in range(len(y)):
            y0, y1, v = int(y[j]), min(int(y[j]) + 1, rows - 1), np.float32(y[j] - int(y[j]))
            a, b = source[z0, y0, first:], source[z0, y1, first:]
            c, d = source[z1, y0, first:], source[z1, y1, first:]
            for i in range(len(line) - 1):
                line[i] = between(between(a[i], b[i], v), between(c[i], d[i], v), w)
            target = result[k, j]
            for i in range(len(x)):
                target[i] = between(line[lefts[i]], line[lefts[i] + np.uint32(1)], shares[i])


@numba.njit(cache=True, nogil=True)
def _sample(
    source: Floats,
    m: Matrix,
    shift: Floats | None,
    nearest: bool,
    reach: float,
    fill: np.float32,
    result: Floats,
    start: int,
    stop: int,
) -> None:
    """Fill some slices of the result. A row's places are found first, in loops that vectorize."""
    width, (_, slices, rows, columns) = result.shape[3], source.shape
    sizes, strides = (slices, rows, columns), (rows * columns, columns, 1)
    dz, dy, dx = np.uintp(strides[0] * (slices > 1)), np.uintp(columns * (rows > 1)), np.uintp(columns > 1)
    indices, shares = np.empty((3, width)), np.empty((3, width), np.float32)
    corners, is_inside = np.empty(width), np.empty(width, np.bool_)
    for k in range(start, stop):
        for j in range(result.shape[2]):
            for i in range(width):
                indices[0, i], indices[1, i], indices[2, i], corners[i], is_inside[i] = k, j, i, 0, True
            if shift is not None:
                for axis in range(3):
                    for i in range(width):
                        indices[axis, i] += shift[axis, k, j, i]
            for axis in range(3):
                (a, b, c, d), last, stride = m[axis], sizes[axis] - 1.0, float(strides[axis])
                for i in range(width):
                    place = a * indices[0, i] + b * indices[1, i] + c * indices[2, i] + d
                    is_inside[i] &= (-reach <= place + _HALF) & (place + _HALF < last + 1 + reach)
                    place = place if place > 0 else 0.0  # which is also where NaN goes
                    place = place if place < last else last
                    place = np.floor(place + _HALF) if nearest else place
                    below = np.floor(place) if place < last else max(last - 1, 0.0)
                    corners[i] += below * stride
                    shares[axis, i] = place - below
            for n in range(len(source)):
                values, target = source[n].ravel(), result[n, k, j]
                for i in range(width):
                    low, w, v, u = np.uintp(np.intp(corners[i])), shares[0, i], shares[1, i], shares[2, i]
                    target[i] = in_cell(values, low, dz, dy, dx, w, v, u) if is_inside[i] else fill


@numba.njit(inline="always")
def in_cell(values: Floats, low: Any, dz: Any, dy: Any, dx: Any, w: Any, v: Any, u: Any) -> np.float32:
    """Interpolate in the cell of a flat array that begins at `low`. The shares are along z, y and x."""
    high = low + dz
    p, q = between(values[low], values[low + dx], u), between(values[low + dy], values[low + dy + dx], u)
    r, s = (
        between(values[high], values[high + dx], u),
        between(values[high + dy], values[high + dy + dx], u),
    )
    return between(between(p, q, v), between(r, s, v), w)


@numba.njit(cache=True, nogil=True)
def between(low: np.float32, high: np.float32, share: np.float32) -> np.float32:
    return np.float32(low) + np.float32(high - low) * share
