"""The connected pieces of a mask, found from its runs of voxels along each row.

A mask of an organ has a hundred times fewer runs than voxels, so this is much quicker than labelling voxels.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Mask = NDArray[np.bool_]
Runs = NDArray[np.int64]
"""A row for each run: its slice, its row, its first column, and the column after its last."""

_FACES = ndimage.generate_binary_structure(3, 1)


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


def _runs(mask: Mask) -> Runs:
    slices, rows, columns = mask.shape
    flat = np.zeros(slices * rows * (columns + 1) + 1, dtype=bool)
    flat[1:].reshape(slices, rows, columns + 1)[..., :-1] = mask
    edges = np.flatnonzero(flat[1:] != flat[:-1])
    lines, starts = np.divmod(edges[::2], columns + 1)
    return np.column_stack([*np.divmod(lines, max(rows, 1)), starts, starts + edges[1::2] - edges[::2]])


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
