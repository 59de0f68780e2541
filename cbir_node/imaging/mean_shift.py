"""Mean shift in the joint space of position and value (Comaniciu and Meer), slice by slice."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.masks import Mask

Image = NDArray[np.float32]
Labels = NDArray[np.int32]

_MOST_STEPS = 5
_FAR = np.float32(1e30)
"""Stands for the pixels outside the mask: no window's range ever reaches it."""


def mean_shift(values: NDArray[Any], mask: Mask, radius: int, bandwidth: float) -> Image:
    """Each pixel's mode, under a flat kernel of `radius` pixels and `bandwidth` in value. (z, y, x)."""
    if values.shape != mask.shape or values.ndim != 3:
        raise ValueError(f"Values {values.shape} and mask {mask.shape} must be stacks of one shape.")
    padded = np.pad(np.where(mask, values, _FAR), [(0, 0), *[(radius, radius)] * 2], constant_values=_FAR)
    modes = np.zeros(values.shape, dtype=np.float32)
    for image, result in zip(padded.astype(np.float32, copy=False), modes, strict=True):
        _climb(image, radius, np.float32(bandwidth), result)
    return modes


def cluster(values: NDArray[Any], mask: Mask, radius: int, bandwidth: float) -> Labels:
    """Regions of neighboring pixels whose modes agree, numbered from 1 through all slices."""
    modes = mean_shift(values, mask, radius, bandwidth)
    return np.asarray(_flood(modes.astype(np.float64), mask, bandwidth / 2))


def superimpose(first: Labels, second: Labels) -> Labels:
    """The connected regions in which neither partition has a border."""
    return np.asarray(_flood(first * (second.max() + 1.0) + second, first > 0, 0.5))


@numba.njit(cache=True, fastmath=True)
def _climb(image: Image, radius: int, bandwidth: np.float32, modes: Image) -> None:
    """All pixels take their first step together, which vectorizes. Few have to take more."""
    rows, columns = modes.shape
    sums = np.empty((4, columns), dtype=np.float32)
    count, total, down, across = sums[0], sums[1], sums[2], sums[3]
    for y in range(rows):
        own = image[y + radius, radius : radius + columns]
        sums[:] = 0
        for dy in range(2 * radius + 1):
            for dx in range(2 * radius + 1):
                other = image[y + dy, dx : dx + columns]
                step_y, step_x = np.float32(dy - radius), np.float32(dx - radius)
                for x in range(columns):
                    difference = other[x] - own[x]
                    near = np.float32(abs(difference) <= bandwidth)
                    count[x] += near
                    total[x] += near * difference
                    down[x] += near * step_y
                    across[x] += near * step_x
        for x in range(columns):
            if own[x] < _FAR:
                shift, move_y, move_x = total[x] / count[x], down[x] / count[x], across[x] / count[x]
                modes[y, x] = own[x] + shift
                if abs(shift) > bandwidth / 8:
                    modes[y, x] = _settle(
                        image, radius, bandwidth, y + round(move_y), x + round(move_x), modes[y, x]
                    )


@numba.njit(cache=True, fastmath=True, inline="always")
def _settle(
    image: Image, radius: int, bandwidth: np.float32, y: int, x: int, value: np.float32
) -> np.float32:
    for _ in range(_MOST_STEPS - 1):
        count = total = down = across = np.float32(0)
        for dy in range(2 * radius + 1):
            for dx in range(2 * radius + 1):
                difference = image[np.uintp(y + dy), np.uintp(x + dx)] - value
                near = np.float32(abs(difference) <= bandwidth)
                count += near
                total += near * difference
                down += near * np.float32(dy - radius)
                across += near * np.float32(dx - radius)
        if count == 0:
            break
        value, y, x = value + total / count, y + round(down / count), x + round(across / count)
        if abs(total / count) <= bandwidth / 8:
            break
    return value


@numba.njit(cache=True)
def _flood(values: NDArray[np.float64], mask: Mask, tolerance: float) -> Labels:
    """Pixels are held against their region's first one, so that a region cannot creep along a slope."""
    slices, rows, columns = values.shape
    labels = np.zeros(values.shape, dtype=np.int32)
    waiting = np.empty((rows * columns, 2), dtype=np.int32)
    label = 0
    for z, row, column in np.ndindex(slices, rows, columns):
        if not mask[z, row, column] or labels[z, row, column]:
            continue
        label += 1
        labels[z, row, column], first, size = label, values[z, row, column], 1
        waiting[0, 0], waiting[0, 1] = row, column
        while size:
            size -= 1
            at_y, at_x = waiting[size, 0], waiting[size, 1]
            for dy, dx in ((-1, 0), (1, 0), (0, -1), (0, 1)):
                y, x = at_y + dy, at_x + dx
                is_free = 0 <= y < rows and 0 <= x < columns and mask[z, y, x] and not labels[z, y, x]
                if is_free and abs(values[z, y, x] - first) <= tolerance:
                    labels[z, y, x], waiting[size, 0], waiting[size, 1] = label, y, x
                    size += 1
    return labels
