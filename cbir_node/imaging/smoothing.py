"""Gaussian smoothing, and other linear maps that treat each axis by itself."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, product
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.volume import Box, Volume

Floats = NDArray[np.float32]
Taps = tuple[NDArray[np.intp], Floats]
"""For each of some rows of a `Band`, the first column that it uses, and its weights from there on."""

FWHM_PER_SIGMA = 2.355

_BLOCK = 16
_CHUNK = 512
_WORTH_THREADS = 400_000
"""Voxels. Fewer take about as long as starting a thread does."""
_EVERYTHING = slice(None), slice(None), slice(None)


class Band:
    """A matrix of weights that are zero far from its diagonal. Products with it leave those zeros out."""

    def __init__(self, weights: NDArray[np.floating[Any]]) -> None:
        self.weights = np.asarray(weights, np.float32)
        is_used = self.weights != 0
        starts, stops = is_used.argmax(axis=1), is_used.shape[1] - is_used[:, ::-1].argmax(axis=1)
        count = (int((stops - starts).max(initial=0)) + 3) // 4 * 4  # `_weighted_sum` takes four at a time
        padded = np.pad(self.weights, ((0, 0), (0, count)))
        self._taps = starts, np.take_along_axis(padded, starts[:, None] + np.arange(count), axis=1)
        self._starts, self._stops = starts.tolist(), stops.tolist()

    def columns(self, rows: slice) -> slice:
        """Give the run of columns that a run of the rows uses."""
        return slice(min(self._starts[rows]), max(self._stops[rows]))

    def taps(self, rows: slice) -> Taps:
        """Give the weights of a run of the rows, with the columns counted from the first that it uses."""
        starts, weights = self._taps
        return starts[rows] - self.columns(rows).start, weights[rows]


def along_axes(
    values: NDArray[Any],
    bands: Sequence[Band],
    *,
    box: Box = _EVERYTHING,
    limits: tuple[float, float] = (-np.inf, np.inf),
) -> Floats:
    """Apply a band of weights along each of the last three axes, a slab at a time to stay in the cache.

    Only this `box` of the result is made. Values are first clipped to `limits`.
    """
    slices, rows, columns = (range(len(band.weights))[span] for band, span in zip(bands, box, strict=True))
    result = np.empty((*values.shape[:-3], len(slices), len(rows), len(columns)), dtype=np.float32)
    if not result.size:
        return result
    z, y, x = bands
    near, along_y = (y.columns(box[1]), x.columns(box[2])), y.taps(box[1])
    low, high = np.array(limits, np.float32)
    along_x = [(made, own, x.columns(own)) for made, own in _blocks(columns)]

    def fill(piece: tuple[tuple[int, ...], tuple[slice, slice]]) -> None:
        channel, (made, own) = piece
        slab = np.ascontiguousarray(values[channel][z.columns(own), *near], dtype=np.float32)
        lines = _across_rows(slab, z.taps(own), along_y, low, high)
        target = result[channel][made].reshape(len(lines), -1)
        for made, own, read in along_x:
            source = lines[:, read.start - near[1].start : read.stop - near[1].start]
            np.matmul(source, x.weights[own, read].T, out=target[:, made])

    pieces = product(np.ndindex(values.shape[:-3]), _blocks(slices))
    if max(values.size, result.size) < _WORTH_THREADS:
        for piece in pieces:
            fill(piece)
    else:
        in_parallel(fill, pieces)
    return result


def gaussian(values: NDArray[Any], sigma: ArrayLike, step: ArrayLike = 1) -> NDArray[np.float32]:
    """Smooth the last three axes and keep every `step`th voxel. Both are in voxels, for all axes or each."""
    return along_axes(values, gaussian_bands(values.shape[-3:], sigma, step))


def gaussian_bands(shape: Sequence[int], sigma: ArrayLike, step: ArrayLike = 1) -> list[Band]:
    """Make the weights of `gaussian` for an array of this shape."""
    return [
        _weights(length, round(float(width), 4), int(stride))
        for length, width, stride in zip(
            shape, np.broadcast_to(sigma, 3), np.broadcast_to(step, 3), strict=True
        )
    ]


def mean_within(
    values: NDArray[Any], mask: NDArray[np.bool_], sigma: float, step: int = 1
) -> NDArray[np.float32]:
    """Apply `gaussian` to the mask's voxels alone.

    The result carries on a little beyond the mask, and then fades to 0.
    """
    return gaussian(values * mask, sigma, step) / (gaussian(mask, sigma, step) + np.float32(1e-4))


def smoothed(volume: Volume, sigma_mm: ArrayLike, step: ArrayLike = 1) -> Volume:
    """Apply `gaussian` with a sigma in millimeters. The voxels that are kept stay in place in the patient."""
    z, y, x = (slice(None, None, int(stride)) for stride in np.broadcast_to(step, 3))
    values = gaussian(volume.values, np.asarray(sigma_mm) / volume.grid.spacing_mm, step)
    return volume.cropped((z, y, x)).with_values(values)


@lru_cache(maxsize=256)
def _weights(length: int, sigma: float, step: int) -> Band:
    distance = np.abs(np.arange(0, length, step)[:, None] - np.arange(length)) / max(sigma, 1e-3)
    # Cutting the tails keeps denormal numbers, which are very slow, out of the products.
    weights = np.where(distance <= 4, np.exp(-0.5 * np.minimum(distance, 4) ** 2), 0)
    return Band(weights / weights.sum(axis=1, keepdims=True))


def _blocks(run: range) -> list[tuple[slice, slice]]:
    """Cut a run into even blocks, and give each counted from the run's start, and as it is."""
    count = max(len(run) // _BLOCK, 1)
    ends = pairwise(len(run) * part // count for part in range(count + 1))
    return [(slice(low, high), slice(run.start + low, run.start + high)) for low, high in ends]


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})
def _across_rows(slab: Floats, z: Taps, y: Taps, low: np.float32, high: np.float32) -> Floats:
    """Clip a slab, apply the taps along z and y, and return the rows of all its new slices."""
    depth, height, width = slab.shape
    size, count = height * width, len(z[0])
    plane = size + y[1].shape[1] * width + _CHUNK  # taps that reach past the end find zeros
    chunks, planes = (
        np.zeros((depth + z[1].shape[1]) * _CHUNK, np.float32),
        np.empty((count, plane), np.float32),
    )
    for first in range(0, size, _CHUNK):
        for k in range(depth):
            source, chunk = slab[k].ravel()[first : first + _CHUNK], chunks[k * _CHUNK :]
            for i in range(len(source)):
                chunk[i] = low if source[i] < low else high if source[i] > high else source[i]
        for k in range(count):
            _weighted_sum(chunks[z[0][k] * _CHUNK :], _CHUNK, z[1][k], planes[k, first : first + _CHUNK])
    planes[:, size:] = 0
    lines, padded = np.empty(count * len(y[0]) * width + 8, np.float32), (width + 7) // 8 * 8
    for k in range(count):
        for j in range(len(y[0])):
            at = (k * len(y[0]) + j) * width
            _weighted_sum(planes[k, y[0][j] * width :], width, y[1][j], lines[at : at + padded])
    return lines[:-8].reshape(-1, width)


@numba.njit(inline="always")
def _weighted_sum(values: Floats, stride: int, weights: Floats, target: Floats) -> None:
    """Add up runs of a flat array that lie `stride` apart."""
    target[:] = 0
    for tap in range(0, len(weights), 4):
        p, q, r, s = weights[tap], weights[tap + 1], weights[tap + 2], weights[tap + 3]
        a, b = np.uintp(tap * stride), np.uintp((tap + 1) * stride)
        c, d = np.uintp((tap + 2) * stride), np.uintp((tap + 3) * stride)
        for i in range(np.uintp(len(target))):
            target[i] += p * values[a + i] + q * values[b + i] + r * values[c + i] + s * values[d + i]
