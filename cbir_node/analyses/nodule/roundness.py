"""Finds the points of an image from which its values fall away in every direction.

Roundness is the downward curvature in the flattest direction: the smallest eigenvalue of the negated Hessian.
It is near 0 along a vessel, and on a wall.
"""

from typing import Any

import numba
import numpy as np

from cbir_node.analyses.nodule.patches import Floats, Points


@numba.njit(cache=True, nogil=True)
def roundest_points(values: Floats, least: np.float32, first: int, stop: int) -> tuple[Points, Floats]:
    """Return the index and the roundness of each local maximum above `least`, in a run of the slices.

    An index is refined to the centroid of its neighborhood. Only three slices of roundness exist at a time.
    """
    depth, height, width = values.shape
    ring = np.zeros((3, height, width), np.float32)
    found = []
    for z in range(min(depth - 1, stop)):
        below, here, above = ring[z % 3], ring[(z + 1) % 3], ring[(z + 2) % 3]
        above[:] = 0
        if z + 2 < depth:
            _fill_slice(values[z], values[z + 1], values[z + 2], least, above)
        for y in range(1, height - 1 if z >= first else 0):
            for x in range(1, width - 1):
                peak = here[y, x]
                if peak == 0 or peak < max(here[y, x - 1], here[y, x + 1], below[y, x], above[y, x]):
                    continue
                highest = total = along_z = along_y = along_x = 0.0
                for j in range(-1, 2):
                    for i in range(-1, 2):
                        low, middle, high = below[y + j, x + i], here[y + j, x + i], above[y + j, x + i]
                        highest, column = max(highest, low, middle, high), low + middle + high
                        total, along_z = total + column, along_z + high - low
                        along_y, along_x = along_y + j * column, along_x + i * column
                if peak == highest:
                    for value in (z + along_z / total, y + along_y / total, x + along_x / total, highest):
                        found.append(value)  # numba cannot make an array of an empty list of tuples
    table = np.array(found).reshape(-1, 4)
    return table[:, :3], table[:, 3].astype(np.float32)


@numba.njit(cache=True, fastmath=True, nogil=True, error_model="numpy")
def _fill_slice(below: Floats, here: Floats, above: Floats, least: np.float32, result: Floats) -> None:
    """Write the roundness where it exceeds `least`. A quick test of each row spares the rest the root."""
    count = here.shape[1] - 2
    is_round, columns = np.empty(max(count, 0), np.bool_), np.empty(max(count, 0), np.intp)
    for y in range(len(here) - 2):
        for x in range(count):
            a, b, c, d, e, f = _curvatures(below, here, above, y, x)
            a, b, c = a - least, b - least, c - least
            is_round[x] = (a > 0) & (a * b > d * d) & (_determinant(a, b, c, d, e, f) > 0)
        found = 0
        for x in range(count):
            if is_round[x]:
                columns[found], found = x, found + 1
        for x in columns[:found]:
            a, b, c, d, e, f = _curvatures(below, here, above, y, x)
            mean = (a + b + c) / 3
            p, q, r = a - mean, b - mean, c - mean
            spread = np.sqrt((p * p + q * q + r * r + 2 * (d * d + e * e + f * f)) / 6) + 1e-6
            angle = np.arccos(min(max(_determinant(p, q, r, d, e, f) / (2 * spread**3), -1), 1)) / 3
            result[y + 1, x + 1] = mean + 2 * spread * np.cos(angle + 2 * np.pi / 3)


@numba.njit(inline="always")
def _curvatures(below: Floats, here: Floats, above: Floats, y: int, x: int) -> tuple[Any, ...]:
    """Return the negated Hessian at (y + 1, x + 1): zz, yy, xx, zy, zx, yx."""
    twice, quarter = here[y + 1, x + 1] + here[y + 1, x + 1], np.float32(0.25)
    return (
        twice - below[y + 1, x + 1] - above[y + 1, x + 1],
        twice - here[y, x + 1] - here[y + 2, x + 1],
        twice - here[y + 1, x] - here[y + 1, x + 2],
        quarter * (above[y, x + 1] + below[y + 2, x + 1] - above[y + 2, x + 1] - below[y, x + 1]),
        quarter * (above[y + 1, x] + below[y + 1, x + 2] - above[y + 1, x + 2] - below[y + 1, x]),
        quarter * (here[y + 2, x] + here[y, x + 2] - here[y + 2, x + 2] - here[y, x]),
    )


@numba.njit(inline="always")
def _determinant(a: float, b: float, c: float, d: float, e: float, f: float) -> float:
    return a * (b * c - f * f) - d * (d * c - e * f) + e * (d * f - b * e)
