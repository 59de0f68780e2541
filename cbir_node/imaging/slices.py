"""Parallel slices at known positions, made into a volume without shearing or stretching it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cbir_node.imaging.volume import Grid, Volume

_JITTER_MM = 0.15
"""Positions are decimal text, and some scanners round them to a tenth of a millimeter."""
_GAP_RATIO = 1.6
_NEIGHBORS = 5


def find_gap(heights_mm: NDArray[np.float64]) -> tuple[int, float] | None:
    """Find the slice before the first gap in ascending heights, and the usual step there.

    A gap is a step that is much longer than those on both sides. A scan that changes from thin
    slices to thick ones has none.
    """
    steps = np.diff(heights_mm)
    for index in np.flatnonzero(steps > _GAP_RATIO * steps.min()):
        sides = steps[max(index - _NEIGHBORS, 0) : index], steps[index + 1 : index + 1 + _NEIGHBORS]
        usual = max(float(np.percentile(side, 25, method="higher")) for side in sides if len(side))
        if steps[index] > _GAP_RATIO * usual:
            return int(index), usual
    return None


@dataclass(frozen=True, slots=True, eq=False)
class Slices:
    positions_mm: NDArray[np.float64]
    """(n, 3): each slice's first pixel, ascending along the normal."""
    grid: Grid
    """Always rectangular."""
    is_regular: bool
    """Whether the slices lie on `grid` as they are. Tilted or unevenly spaced ones do not."""
    largest_step_mm: float

    @classmethod
    def of(
        cls, positions_mm: NDArray[np.float64], steps_mm: NDArray[np.float64], shape: tuple[int, int]
    ) -> "Slices":
        """Find the grid that holds slices at these positions.

        `steps_mm` is (2, 3): the way to the next row and to the next column.
        """
        normal = np.cross(steps_mm[1], steps_mm[0])
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([normal / np.linalg.norm(normal), *steps_mm, positions_mm[0]])
        count = len(positions_mm)
        offsets = Grid((count, *shape), matrix).to_index(positions_mm)
        heights_mm, shifts = offsets[:, 0], offsets[:, 1:]
        step_mm = heights_mm[-1] / (count - 1)
        is_regular = bool(
            np.abs(heights_mm - step_mm * np.arange(count)).max() <= max(_JITTER_MM, 0.05 * step_mm)
            and np.abs(shifts * np.linalg.norm(steps_mm, axis=1)).max() <= _JITTER_MM
        )
        rows, columns = shape
        if not is_regular:
            count = round(heights_mm[-1] / np.percentile(np.diff(heights_mm), 25)) + 1
            step_mm = heights_mm[-1] / (count - 1)
            low, high = np.round(shifts.min(axis=0)), np.round(shifts.max(axis=0))
            matrix[:3, 3] += low @ steps_mm
            rows, columns = (int(size) for size in shape + high - low)
        matrix[:3, 0] *= step_mm
        return cls(
            positions_mm, Grid((count, rows, columns), matrix), is_regular, float(np.diff(heights_mm).max())
        )

    def volume(
        self, read: Callable[[slice], NDArray[np.float32]], span: slice, *, outside: float, interpolate: bool
    ) -> Volume:
        """Make a run of the slices of `grid`. Without interpolation no value changes.

        `read` gives the (n, rows, columns) values of a run of the slices as they were sent.
        """
        start, stop, _ = span.indices(self.grid.shape[0])
        matrix = self.grid.index_to_patient_mm.copy()
        matrix[:3, 3] += start * matrix[:3, 0]
        if self.is_regular:
            return Volume(read(slice(start, stop)), matrix)
        offsets = self.grid.to_index(self.positions_mm)
        places = np.interp(np.arange(start, stop), offsets[:, 0], np.arange(len(offsets)))
        result = np.zeros((len(places), *self.grid.shape[1:]), np.float32)
        first = int(places[0]) if len(places) else 0
        values = read(slice(first, int(places.max(initial=0)) + 2))
        for plane, place in zip(result, places if interpolate else places.round(), strict=True):
            below = int(place)
            for source, weight in ((below, below + 1 - place), (below + 1, place - below)):
                if weight > 1e-6:
                    plane += weight * ndimage.affine_transform(
                        values[source - first],
                        np.eye(2),
                        -offsets[source, 1:],
                        plane.shape,
                        order=int(interpolate),
                        mode="grid-constant",
                        cval=outside,
                    )
        return Volume(result, matrix)
