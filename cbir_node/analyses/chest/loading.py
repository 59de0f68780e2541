"""Loads a CT in bounded memory: an ordinary one whole, and a large one coarsely and then in parts."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.chest.lungs import STEP_MM, Lungs
from cbir_node.domain.study import Series
from cbir_node.imaging.coarsening import averaging_factors, block_means
from cbir_node.imaging.volume import Box, Volume

MOST_VOXELS = 160_000_000
"""640 MB, or 610 slices of 512 x 512 pixels. A CT up to this size is held whole."""
MOST_PART_VOXELS = 100_000_000
"""Less, because a large CT's headers and its coarse copy need memory too."""
_VOXELS_AT_ONCE = 12_000_000
_MARGIN_MM = 20.0

CtAround = Callable[[NDArray[np.float64]], Volume]
"""Such as `LoadedCt.around`."""


@dataclass(frozen=True, slots=True, eq=False)
class LoadedCt:
    series: Series
    whole: Volume
    """All of the CT. A large one is averaged to about the anatomy's resolution."""

    @classmethod
    def of(cls, series: Series) -> "LoadedCt":
        if math.prod(series.grid.shape) <= MOST_VOXELS:
            return cls(series, series.load())
        everything = series.grid.box(*series.grid.bounds_mm)
        return cls(series, _averaged(series, everything, averaging_factors(series.grid, STEP_MM)))

    def around(self, bounds_mm: NDArray[np.float64]) -> Volume:
        """Return a volume that holds at least these (2, 3) bounds, at the CT's own resolution.

        Only if that part is itself over `MOST_PART_VOXELS` are neighboring voxels averaged, the finest first.
        """
        grid = self.series.grid
        if math.prod(grid.shape) <= MOST_VOXELS:
            return self.whole
        box = grid.box(bounds_mm[0] - grid.spacing_mm.max(), bounds_mm[1] + grid.spacing_mm.max())
        shape, factors = np.array([span.stop - span.start for span in box]), np.ones(3, np.int64)
        while (shape // factors).prod() > MOST_PART_VOXELS:
            slice_mm, row_mm, _ = grid.spacing_mm * factors
            factors += (1, 0, 0) if slice_mm <= row_mm else (0, 1, 1)
        return _averaged(self.series, box, factors) if shape.all() else self.whole

    def chest(self, lungs: Lungs) -> Volume:
        return self.around(lungs.ct.grid.bounds_mm + np.array([[-_MARGIN_MM], [_MARGIN_MM]]))


def _averaged(series: Series, box: Box, factors: NDArray[np.int64]) -> Volume:
    """Average blocks of voxels within a box, and decode only a few slices at a time."""
    slices, rows, columns = np.array([span.stop - span.start for span in box]) // factors
    means, matrices = np.empty((slices, rows, columns), np.float32), []
    at_once = max(_VOXELS_AT_ONCE // (math.prod(series.grid.shape[1:]) * factors[0]), 1)
    for first in range(0, slices, at_once):
        start, stop = box[0].start + factors[0] * np.array([first, min(first + at_once, slices)])
        part = block_means(series.load_slices(slice(start, stop)).cropped((slice(None), *box[1:])), factors)
        means[first : first + at_once] = part.values
        matrices.append(part.index_to_patient_mm)
    return Volume(means, matrices[0])
