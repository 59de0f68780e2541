"""The hills of a volume: peaks that a deep enough valley parts from every higher one."""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.runs import root

Floats = NDArray[np.float32]
Numbers = NDArray[np.int32]
Steps = tuple[int, ...]
"""From a voxel of a flat, padded array to its six neighbors: forward, the longest first, and then back."""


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
    _, rows, columns = padded.shape
    steps = (rows * columns, columns, 1, -rows * columns, -columns, -1)
    uphill = _uphill(flat, steps)
    summits = _highest_first(flat, np.flatnonzero((uphill == 0) & (flat > floor)))
    basins = _basins(flat > floor, uphill, summits)
    borders = _highest_first(flat, np.flatnonzero(_meets_another(basins, flat, steps)))
    owners, saddles = _flood(flat, basins, summits, borders, steps, depth, share, base)
    is_hill = owners == np.arange(len(owners))
    labels = np.append(np.cumsum(is_hill)[owners], 0).astype(np.int32).take(basins).reshape(padded.shape)
    peaks = np.column_stack(np.unravel_index(summits[is_hill], padded.shape)) - 1
    return Hills(labels[1:-1, 1:-1, 1:-1], peaks, np.maximum(saddles[is_hill], floor))


def _highest_first(values: NDArray[np.float32], indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Sort indices by falling value, and equal ones by index. As integers they sort five times as quickly."""
    bits = (values[indices] + np.float32(0)).view(np.int32)  # the sum makes 0 of -0
    rising = bits ^ (bits >> 31 & 0x7FFFFFFF)
    return np.asarray(np.sort((~rising).astype(np.int64) << 32 | indices) & 0xFFFFFFFF, np.intp)


@numba.njit(inline="always")
def _comes_first(neighbor: float, own: float, number: int) -> bool:
    """Tell whether the neighbor of this number comes before a voxel in the order of `_highest_first`."""
    return (neighbor > own) | ((neighbor == own) & (number >= 3))


@numba.njit(cache=True, nogil=True)
def _uphill(values: Floats, steps: Steps) -> Numbers:
    """Give each voxel the step to its highest neighbor, or 0 if none comes before it."""
    uphill = np.zeros(len(values), np.int32)
    for voxel in range(steps[0], len(values) - steps[0]):
        own, way, highest = values[np.uintp(voxel)], 0, np.float32(-np.inf)
        for n in range(6):
            other = values[np.uintp(voxel + steps[n])]
            is_way = _comes_first(other, own, n) & (other > highest)
            way, highest = steps[n] if is_way else way, other if is_way else highest
        uphill[np.uintp(voxel)] = way
    return uphill


@numba.njit(cache=True, nogil=True)
def _basins(is_land: NDArray[np.bool_], uphill: Numbers, summits: NDArray[np.intp]) -> Numbers:
    """Give each voxel the number of the summit to which its way uphill leads, and the rest -1."""
    basins = np.full(len(uphill), -1, np.int32)
    for number, summit in enumerate(summits):
        basins[summit] = number
    for voxel in range(len(uphill)):
        if is_land[voxel]:
            known = voxel
            while basins[known] < 0:
                known += uphill[known]
            on_way = voxel
            while on_way != known:
                basins[on_way], on_way = basins[known], on_way + uphill[on_way]
    return basins


@numba.njit(cache=True, nogil=True)
def _meets_another(basins: Numbers, values: Floats, steps: Steps) -> NDArray[np.bool_]:
    """Tell which voxels have a neighbor that comes before them and lies in another basin."""
    meets = np.zeros(len(values), np.bool_)
    for voxel in range(steps[0], len(values) - steps[0]):
        own, basin, is_met = values[np.uintp(voxel)], basins[np.uintp(voxel)], False
        for n in range(6):
            other = np.uintp(voxel + steps[n])
            is_met |= (basins[other] != basin) & _comes_first(values[other], own, n)
        meets[np.uintp(voxel)] = is_met & (basin >= 0)
    return meets


@numba.njit(cache=True, nogil=True)
def _flood(
    values: Floats,
    basins: Numbers,
    summits: NDArray[np.intp],
    borders: NDArray[np.intp],
    steps: Steps,
    depth: float,
    share: float,
    base: float,
) -> tuple[NDArray[np.intp], Floats]:
    """Go down the basins' borders, and return the basin that owns each, and each one's saddle."""
    owners, saddles = np.arange(len(summits)), np.full(len(summits), -np.inf, dtype=np.float32)
    for voxel in borders:
        level = values[voxel]
        for n, step in enumerate(steps):
            if (basins[voxel + step] != basins[voxel]) & _comes_first(values[voxel + step], level, n):
                first, second = root(owners, basins[voxel]), root(owners, basins[voxel + step])
                higher, lower = min(first, second), max(first, second)
                if higher != lower and saddles[lower] == -np.inf:
                    peak, saddles[lower] = values[summits[lower]], level
                    if peak - level < max(depth, share * (peak - base)):
                        owners[lower] = higher
    for basin in range(len(owners)):
        owners[basin] = owners[owners[basin]]
    return owners, saddles
