"""Gaussian smoothing, and other linear maps that treat each axis by itself, as matrix products."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.volume import Box, Volume

FWHM_PER_SIGMA = 2.355

_BLOCK = 16
_WORTH_THREADS = 400_000
"""Voxels. Fewer take about as long as starting a thread does."""
_EVERYTHING = slice(None), slice(None), slice(None)


class _Block(NamedTuple):
    made: slice
    read: slice
    weights: NDArray[np.float32]


class Band:
    """A matrix of weights that are zero far from its diagonal. Products with it leave those zeros out."""

    def __init__(self, weights: NDArray[np.floating[Any]]) -> None:
        self._weights = np.asarray(weights, np.float32)
        is_used = self._weights != 0
        self._starts = is_used.argmax(axis=1).tolist()
        self._stops = (is_used.shape[1] - is_used[:, ::-1].argmax(axis=1)).tolist()

    def blocks(self, span: slice) -> list[_Block]:
        """Cut a run of the rows into blocks, whose rows are numbered from the run's first."""
        first, stop, _ = span.indices(len(self._weights))
        count = max((stop - first) // _BLOCK, 1)
        blocks = []
        for low, high in pairwise(first + (stop - first) * part // count for part in range(count + 1)):
            if low < high:
                read = slice(min(self._starts[low:high]), max(self._stops[low:high]))
                blocks.append(_Block(slice(low - first, high - first), read, self._weights[low:high, read]))
        return blocks


def along_axes(
    values: NDArray[Any],
    bands: Sequence[Band],
    *,
    box: Box = _EVERYTHING,
    limits: tuple[float, float] | None = None,
) -> NDArray[np.float32]:
    """Apply a band of weights along each of the last three axes, a slab at a time to stay in the cache.

    Only this `box` of the result is made. Values are first clipped to `limits`.
    """
    z, y, x = (band.blocks(span) for band, span in zip(bands, box, strict=True))
    lengths = [blocks[-1].made.stop if blocks else 0 for blocks in (z, y, x)]
    result = np.empty((*values.shape[:-3], *lengths), dtype=np.float32)
    if not result.size:
        return result
    (rows, y), (columns, x) = _narrowed(y), _narrowed(x)

    def fill(block: _Block) -> None:
        slab, target = values[..., block.read, rows, columns], result[..., block.made, :, :]
        slab = np.ascontiguousarray(np.clip(slab, *limits) if limits else slab, dtype=np.float32)
        if len(block.weights) > block.weights.shape[1]:  # the slices become more, so that is done last
            target[...] = _across_slices(block, _within_slices(y, x, slab))
        else:
            target[...] = _within_slices(y, x, _across_slices(block, slab))

    if max(values.size, result.size) < _WORTH_THREADS:
        for block in z:
            fill(block)
    else:
        in_parallel(fill, z)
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


def _narrowed(blocks: list[_Block]) -> tuple[slice, list[_Block]]:
    """Return the run of values that the blocks read, and the blocks as they read that run alone."""
    start, stop = min(one.read.start for one in blocks), max(one.read.stop for one in blocks)
    moved = [
        _Block(made, slice(read.start - start, read.stop - start), weights) for made, read, weights in blocks
    ]
    return slice(start, stop), moved


def _across_slices(block: _Block, slab: NDArray[np.float32]) -> NDArray[np.float32]:
    planes = block.weights @ slab.reshape(*slab.shape[:-2], -1)
    return planes.reshape(*planes.shape[:-1], *slab.shape[-2:])


def _within_slices(y: list[_Block], x: list[_Block], slab: NDArray[np.float32]) -> NDArray[np.float32]:
    planes, rows, columns = slab.reshape(-1, *slab.shape[-2:]), y[-1].made.stop, x[-1].made.stop
    lines = np.empty((len(planes), rows, slab.shape[-1]), dtype=np.float32)
    for made, read, weights in y:
        np.matmul(weights, planes[:, read], out=lines[:, made])
    done = np.empty((len(planes) * rows, columns), dtype=np.float32)
    for made, read, weights in x:
        np.matmul(lines.reshape(len(done), -1)[:, read], weights.T, out=done[:, made])
    return done.reshape(*slab.shape[:-2], rows, columns)
