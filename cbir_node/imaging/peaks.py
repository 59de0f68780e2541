"""The hills of a volume: peaks that a deep enough valley parts from every higher one."""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.runs import root


@dataclass(frozen=True, slots=True, eq=False)
class Hills:
    labels: NDArray[np.int32]
    """Hill i has the label i + 1. Hills are numbered from the highest peak down."""
    peaks: NDArray[np.intp]
    """The index of each summit, (n, 3)."""
    saddles: NDArray[np.float32]
    """The highest level at which each hill meets a higher one, or the floor."""


def find_hills(
    values: NDArray[np.float32], floor: float, *, depth: float, share: float, base: float
) -> Hills:
    """Flood from the top down to `floor`.

    A peak is a hill of its own if its valley is at least `depth` deep, and at least `share` of the
    peak's height above `base`. Any other peak is a part of the hill next to it.
    """
    padded = np.pad(values.astype(np.float32, copy=False), 1, constant_values=floor)
    flat = padded.ravel()
    order = _highest_first(flat, np.flatnonzero(flat > floor))
    strides = np.array(padded.strides) // padded.itemsize
    basins, owners, summits, saddles = _flood(flat, order, np.append(strides, -strides), depth, share, base)
    is_hill = owners == np.arange(len(owners))
    labels = np.zeros(len(flat), dtype=np.int32)
    labels[order] = np.cumsum(is_hill)[owners][basins[order]]
    peaks = np.column_stack(np.unravel_index(summits[is_hill], padded.shape)) - 1
    return Hills(labels.reshape(padded.shape)[1:-1, 1:-1, 1:-1], peaks, np.maximum(saddles[is_hill], floor))


def _highest_first(values: NDArray[np.float32], indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Sort indices by falling value, and equal ones by index. As integers they sort five times as quickly."""
    bits = (values[indices] + np.float32(0)).view(np.int32)  # the sum makes 0 of -0
    rising = bits ^ (bits >> 31 & 0x7FFFFFFF)
    return np.asarray(np.sort((~rising).astype(np.int64) << 32 | indices) & 0xFFFFFFFF, np.intp)


@numba.njit(cache=True, nogil=True)
def _flood(
    values: NDArray[np.float32],
    order: NDArray[np.intp],
    steps: NDArray[np.intp],
    depth: float,
    share: float,
    base: float,
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.intp], NDArray[np.float32]]:
    basins = np.full(len(values), -1, dtype=np.int32)
    owners, summits = np.empty(len(order), dtype=np.int32), np.empty(len(order), dtype=np.intp)
    saddles = np.full(len(order), -np.inf, dtype=np.float32)
    count = 0
    for voxel in order:
        level, steepest = values[voxel], -1
        for step in steps:
            if basins[voxel + step] >= 0 and (steepest < 0 or values[voxel + step] > values[steepest]):
                steepest = voxel + step
        if steepest < 0:
            basins[voxel], owners[count], summits[count] = count, count, voxel
            count += 1
            continue
        basins[voxel] = basins[steepest]
        for step in steps:
            if basins[voxel + step] >= 0 and basins[voxel + step] != basins[voxel]:
                first, second = root(owners, basins[voxel]), root(owners, basins[voxel + step])
                higher, lower = min(first, second), max(first, second)
                if higher != lower and saddles[lower] == -np.inf:
                    peak, saddles[lower] = values[summits[lower]], level
                    if peak - level < max(depth, share * (peak - base)):
                        owners[lower] = higher
    for basin in range(count):
        owners[basin] = owners[owners[basin]]
    return basins, owners[:count], summits[:count], saddles[:count]
