"""The connected pieces of a mask, found from its runs of voxels along each row.

A mask of an organ has a hundred times fewer runs than voxels, so this is much quicker than labelling voxels.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Mask = NDArray[np.bool_]
Bits = NDArray[np.uint64]
Runs = NDArray[np.int64]
"""A row for each run: its slice, its row, its first column, and the column after its last."""

_FACES = ndimage.generate_binary_structure(3, 1)
_BIT_PLACES = np.array([{2**bit % 67: bit for bit in range(64)}.get(rest, 0) for rest in range(67)])
"""Which bit a word with only one has, by its remainder: the 64 powers of two differ modulo 67."""


class Pieces:
    """The connected pieces of a mask, numbered from 1 as `ndimage.label` does with the same structure.

    Every array with one value for each piece has the background's first.
    """

    def __init__(self, mask: Mask, structure: Mask | None = None) -> None:
        self._shape = mask.shape
        self._runs = _runs(mask)
        # Each row of the structure that comes before its center: the step to it, and if corners count.
        rows = (_FACES if structure is None else structure).reshape(9, 3)[:4]
        neighbors = [(index // 3 - 1, index % 3 - 1, row[0]) for index, row in enumerate(rows) if row[1]]
        self._labels = _connect(self._runs, np.array(neighbors, dtype=np.int64).reshape(-1, 3))
        self.sizes = self._by_piece(self._runs[:, 3] - self._runs[:, 2]).astype(np.int64)
        """How many voxels each piece has. The background's count is 0."""

    def labels(self) -> NDArray[np.int32]:
        return self.painted(np.arange(len(self.sizes), dtype=np.int32))

    def painted(self, values: NDArray[Any]) -> NDArray[Any]:
        """Give each piece's voxels its value, and the background 0. From booleans this makes a mask."""
        result = np.zeros(self._shape, dtype=values.dtype)
        _paint(self._runs, values[self._labels], result)
        return result

    def only(self, label: int | np.intp) -> Mask:
        return self.painted(np.arange(len(self.sizes)) == label)

    def sums(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Add up an array of the mask's shape over each piece. A second mask gives counts of its voxels."""
        return self._by_piece(_sums(self._runs, np.ascontiguousarray(values)))

    def at_sides(self) -> Mask:
        """Tell which pieces reach the first or last row or column."""
        _, row, start, stop = self._runs.T
        _, rows, columns = self._shape
        return self._by_piece((row == 0) | (row == rows - 1) | (start == 0) | (stop == columns)) > 0

    def _by_piece(self, values: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(np.bincount(self._labels, values, minlength=1), dtype=np.float64)


def packed_rows(mask: Mask, margins: Sequence[int] = (0, 0, 0)) -> Bits:
    """Pack each row into words of 64 voxels.

    There are empty slices and rows on both sides, and after each row more zeros than its margin.
    """
    (slices, rows, columns), (z, y, x) = mask.shape, margins
    padded = np.zeros((slices + 2 * z, rows + 2 * y, ((columns + x) // 64 + 1) * 64), dtype=bool)
    padded[z : z + slices, y : y + rows, :columns] = mask
    return (
        np.packbits(padded, bitorder="little").view("<u8").reshape(*padded.shape[:2], padded.shape[2] // 64)
    )


def _runs(mask: Mask) -> Runs:
    packed = packed_rows(mask)
    edges = packed ^ packed << np.uint64(1)
    edges[..., 1:] ^= packed[..., :-1] >> 63
    runs = np.empty((int(np.bitwise_count(edges).sum()) // 2, 4), np.int64)
    _between_edges(edges, runs)
    return runs


@numba.njit(cache=True, nogil=True)
def _between_edges(edges: Bits, runs: Runs) -> None:
    """Fill in the runs from packed rows, in which a bit is set wherever one starts or stops."""
    count, one = 0, np.uint64(1)
    for z in range(edges.shape[0]):
        for y in range(edges.shape[1]):
            for index in range(edges.shape[2]):
                word = edges[z, y, index]
                while word:
                    lowest = word & (~word + one)
                    run, column = count >> 1, 64 * index + _BIT_PLACES[lowest % np.uint64(67)]
                    runs[run, 0], runs[run, 1], runs[run, 2 + (count & 1)] = z, y, column
                    word, count = word ^ lowest, count + 1


@numba.njit(cache=True, nogil=True)
def _connect(runs: Runs, neighbors: NDArray[np.int64]) -> NDArray[np.int64]:
    """Label the runs. Each points to an earlier one of its piece, until the last loop numbers them."""
    labels = np.empty(len(runs), dtype=np.int64)
    for run in range(len(runs)):
        labels[run] = run
    for way in range(len(neighbors)):
        first, slack = 0, neighbors[way, 2]
        for run in range(len(runs)):
            z, y = runs[run, 0] + neighbors[way, 0], runs[run, 1] + neighbors[way, 1]
            while (runs[first, 0], runs[first, 1], runs[first, 3] + slack) <= (z, y, runs[run, 2]):
                first += 1
            other = first
            while (runs[other, 0], runs[other, 1], runs[other, 2] - slack) < (z, y, runs[run, 3]):
                own, theirs = root(labels, run), root(labels, other)
                labels[max(own, theirs)] = min(own, theirs)
                other += 1
    count = 0
    for run in range(len(runs)):
        count += labels[run] == run
        labels[run] = count if labels[run] == run else labels[labels[run]]
    return labels


@numba.njit(cache=True, inline="always")
def root(parents: NDArray[Any], member: int) -> int:
    """Follow a member's parents to the one that stands for its set, and shorten the way for next time."""
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


@numba.njit(cache=True, nogil=True)
def _paint(runs: Runs, values: NDArray[Any], result: NDArray[Any]) -> None:
    for run in range(len(runs)):
        value, line = values[run], result[runs[run, 0], runs[run, 1]]
        if value:
            for x in range(runs[run, 2], runs[run, 3]):
                line[np.uintp(x)] = value


@numba.njit(cache=True, nogil=True, fastmath=True)
def _sums(runs: Runs, values: NDArray[Any]) -> NDArray[np.float64]:
    sums = np.empty(len(runs))
    for run in range(len(runs)):
        line, total = values[runs[run, 0], runs[run, 1]], 0.0
        for x in range(runs[run, 2], runs[run, 3]):
            total += line[np.uintp(x)]
        sums[run] = total
    return sums
