"""Mean shift in the joint space of position and value (Comaniciu and Meer), slice by slice."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.masks import Mask

Image = NDArray[np.float32]
Labels = NDArray[np.int32]
Codes = NDArray[np.uint32]

_MOST_STEPS = 5
_LARGEST_RADIUS = 7
_COUNT_BITS, _PLACE_BITS = 8, 12
"""One 32-bit sum holds a window's count of pixels, and the sums of their rows and of their columns."""
_LANES = 32
_FAR = np.float32(1e30)
"""Stands for the pixels outside the mask: no window's range ever reaches it."""


def mean_shift(values: NDArray[Any], mask: Mask, radius: int, bandwidth: float) -> Image:
    """Find each pixel's mode, under a flat kernel of `radius` pixels and `bandwidth` in value.

    The arrays are indexed (z, y, x).
    """
    if values.shape != mask.shape or values.ndim != 3:
        raise ValueError(f"Values {values.shape} and mask {mask.shape} must be stacks of one shape.")
    if not 1 <= radius <= _LARGEST_RADIUS:
        raise ValueError(f"The radius is {radius} pixels; it must lie between 1 and {_LARGEST_RADIUS}.")
    columns, rows = np.indices((2 * radius + 1,) * 2, dtype=np.uint32).reshape(2, -1)
    spare = (0, -len(rows) % _LANES)  # a loop without a remainder vectorizes whole
    codes = np.pad(1 + (rows << _COUNT_BITS) + (columns << _COUNT_BITS + _PLACE_BITS), spare)
    limits = np.pad(np.full(len(rows), bandwidth, np.float32), spare, constant_values=-1)
    modes = np.zeros(values.shape, dtype=np.float32)
    _climb(np.ascontiguousarray(values, np.float32), np.ascontiguousarray(mask), radius, codes, limits, modes)
    return modes


def cluster(values: NDArray[Any], mask: Mask, radius: int, bandwidth: float) -> Labels:
    """Label regions of neighboring pixels whose modes agree, numbered from 1 through all slices."""
    modes = mean_shift(values, mask, radius, bandwidth)
    return np.asarray(_flood(modes.astype(np.float64), np.ascontiguousarray(mask), bandwidth / 2))


def superimpose(first: Labels, second: Labels) -> Labels:
    """Label the connected regions in which neither partition has a border."""
    return np.asarray(_flood(first * (second.max() + 1.0) + second, first > 0, 0.5))


@numba.njit(cache=True, fastmath=True, error_model="numpy", nogil=True)
def _climb(values: Image, mask: Mask, radius: int, codes: Codes, limits: Image, modes: Image) -> None:
    """Shift each pixel of the mask to its mode, and write that to `modes`.

    Each row has a strip that holds its neighborhood column by column, so a window is one run of memory.
    """
    slices, rows, columns = values.shape
    side, calm = 2 * radius + 1, limits[0] / np.float32(8)
    width = (columns + 2 * radius) * side
    strips = np.full(rows * width + len(codes), _FAR, dtype=np.float32)
    padded = np.full((rows + 2 * radius, columns), _FAR, dtype=np.float32)
    for z in range(slices):
        for y in range(rows):
            for x in range(columns):
                padded[y + radius, x] = values[z, y, x] if mask[z, y, x] else _FAR
        for y in range(rows):
            for dy in range(side):
                for x in range(columns):
                    strips[np.uintp(y * width + (x + radius) * side + dy)] = padded[y + dy, x]
        for y in range(rows):
            for x in range(columns):
                if not mask[z, y, x]:
                    continue
                value, row, column = values[z, y, x], y, x
                for _ in range(_MOST_STEPS):
                    total, sums = _window(strips, row * width + column * side, value, codes, limits)
                    count = np.float32(sums & 2**_COUNT_BITS - 1)
                    if count == 0:
                        break
                    value += total / count
                    if abs(total) <= calm * count:
                        break
                    row += round(np.float32(sums >> _COUNT_BITS & 2**_PLACE_BITS - 1) / count - radius)
                    column += round(np.float32(sums >> _COUNT_BITS + _PLACE_BITS) / count - radius)
                modes[z, y, x] = value


@numba.njit(cache=True, fastmath=True, inline="always")
def _window(
    strips: Image, start: int, value: np.float32, codes: Codes, limits: Image
) -> tuple[np.float32, np.uint32]:
    total, sums = np.float32(0), np.uint32(0)
    for i in range(np.uintp(len(codes))):
        difference, code = strips[np.uintp(start) + i] - value, codes[i]
        is_near = abs(difference) <= limits[i]
        total += difference if is_near else np.float32(0)
        sums = np.uint32(sums + (code if is_near else np.uint32(0)))
    return total, sums


@numba.njit(cache=True, nogil=True)
def _flood(values: NDArray[np.float64], mask: Mask, tolerance: float) -> Labels:
    """Label the connected regions of like value in each slice.

    Pixels are compared with their region's first one, so that a region cannot creep along a slope.
    """
    slices, rows, columns = values.shape
    width, labels, label = columns + 1, np.zeros(values.shape, dtype=np.int32), 0
    # A slice is laid out flat, with a margin. A pixel that is outside the mask or labelled has no value.
    left, found = np.full((rows + 2) * width, np.inf), np.zeros((rows + 2) * width, np.int32)
    waiting = np.empty(rows * columns + 1, dtype=np.uintp)
    for z in range(slices):
        for y in range(rows):
            for x in range(columns):
                left[np.uintp((y + 1) * width + x)] = values[z, y, x] if mask[z, y, x] else np.inf
        found[:] = 0
        for start in range(len(left)):
            first = left[start]
            if first == np.inf:
                continue
            label += 1
            waiting[0], left[start], size = start, np.inf, 1
            while size:
                size -= 1
                pixel = waiting[np.uintp(size)]
                found[pixel] = label
                for step in (-width, width, -1, 1):
                    other = np.uintp(np.intp(pixel) + step)
                    is_like = abs(left[other] - first) <= tolerance
                    waiting[np.uintp(size)], left[other] = other, np.inf if is_like else left[other]
                    size += is_like
        for y in range(rows):
            for x in range(columns):
                labels[z, y, x] = found[np.uintp((y + 1) * width + x)]
    return labels
