"""Gaussian smoothing, and other linear maps that treat each axis by itself, as matrix products."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.volume import Volume

FWHM_PER_SIGMA = 2.355

_BLOCK = 16
_WORTH_THREADS = 400_000
"""Voxels. Fewer take about as long as starting a thread does."""


class Band:
    """A matrix of weights that are zero far from its diagonal, cut into blocks that leave those zeros out."""

    def __init__(self, weights: NDArray[np.floating[Any]]) -> None:
        self.length = len(weights)
        self.blocks: list[tuple[slice, slice, NDArray[np.float32]]] = []
        """The rows of each block, its columns, and its weights."""
        for rows in np.array_split(np.arange(self.length), max(self.length // _BLOCK, 1)):
            if len(rows):
                used = np.flatnonzero(weights[rows].any(axis=0))
                made, read = slice(rows[0], rows[-1] + 1), slice(used[0], used[-1] + 1)
                self.blocks.append((made, read, np.array(weights[made, read], dtype=np.float32)))


def along_axes(
    values: NDArray[Any], z: Band, y: Band, x: Band, least: float | None = None
) -> NDArray[np.float32]:
    """Apply one band of weights along each of the last three axes, a slab at a time to stay in the cache.

    Values below `least` are first raised to it.
    """
    *leading, _, rows, columns = values.shape
    result = np.empty((*leading, z.length, y.length, x.length), dtype=np.float32)

    def fill(block: tuple[slice, slice, NDArray[np.float32]]) -> None:
        slices, source, z_weights = block
        slab = np.ascontiguousarray(values[..., source, :, :], dtype=np.float32)
        if least is not None:
            slab = np.maximum(slab, np.float32(least))
        planes = z_weights @ slab.reshape(*slab.shape[:-2], rows * columns)
        count = math.prod(planes.shape[:-1])
        lines = np.empty((count, y.length, columns), dtype=np.float32)
        for made, read, weights in y.blocks:
            np.matmul(weights, planes.reshape(count, rows, columns)[:, read], out=lines[:, made])
        done = np.empty((count * y.length, x.length), dtype=np.float32)
        for made, read, weights in x.blocks:
            np.matmul(lines.reshape(len(done), columns)[:, read], weights.T, out=done[:, made])
        result[..., slices, :, :] = done.reshape(*planes.shape[:-1], y.length, x.length)

    if values.size < _WORTH_THREADS:
        for block in z.blocks:
            fill(block)
    else:
        in_parallel(fill, z.blocks)
    return result


def gaussian(values: NDArray[Any], sigma: ArrayLike, step: ArrayLike = 1) -> NDArray[np.float32]:
    """Smooth the last three axes and keep every `step`th voxel. Both are in voxels, for all axes or each."""
    z, y, x = (
        _weights(length, round(float(width), 4), int(stride))
        for length, width, stride in zip(
            values.shape[-3:], np.broadcast_to(sigma, 3), np.broadcast_to(step, 3), strict=True
        )
    )
    return along_axes(values, z, y, x)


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
