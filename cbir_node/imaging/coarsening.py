"""A coarse, axial copy of a fine volume, for work that needs anatomy and not detail."""

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbir_node.imaging.cores import in_slabs
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume


def coarsened(volume: Volume, step_mm: float, *, outside: float) -> Volume:
    """Resample a volume to an axial grid of cubic voxels with the same center. Finer voxels are averaged."""
    means = block_means(volume, averaging_factors(volume.grid, step_mm))
    # Along an axis where the blocks already have the step, the grid lies on them: interpolation would blur.
    has_step = np.isclose(np.abs(means.index_to_patient_mm[:3, :3]).max(axis=1), step_mm, rtol=1e-5)
    low_mm, high_mm = np.where(has_step, means.grid.bounds_mm, volume.grid.bounds_mm)
    half_mm = np.floor((high_mm - low_mm) / step_mm + 0.01 * has_step) * step_mm / 2
    center_mm = (low_mm + high_mm) / 2
    return resample(means, Grid.covering(center_mm - half_mm, center_mm + half_mm, step_mm), outside=outside)


def averaging_factors(grid: Grid, step_mm: float) -> NDArray[np.int64]:
    """Count the voxels along each axis that together are about one step long."""
    return np.asarray(np.clip(np.round(step_mm / grid.spacing_mm - 0.1), 1, grid.shape), np.int64)


def block_means(volume: Volume, factors: ArrayLike) -> Volume:
    """Average blocks of so many voxels along each axis. What is left over is cut off evenly at both ends."""
    factors = np.array(factors, np.int64)
    starts = np.array(volume.values.shape) % factors // 2
    to_fine = np.diag([*factors, 1.0])
    to_fine[:3, 3] = starts + (factors - 1) / 2
    means = np.empty(np.array(volume.values.shape) // factors, np.float32)

    def average(slab: slice) -> None:
        # A crop is copied a slab at a time: that stays in the cache, and contiguous rows add up much faster.
        fine = volume.values[starts[0] + slab.start * factors[0] : starts[0] + slab.stop * factors[0]]
        _average(np.ascontiguousarray(fine, np.float32), factors, starts, means[slab])

    in_slabs(average, (len(means), factors[0], *volume.values.shape[1:]))
    return Volume(means, volume.index_to_patient_mm @ to_fine)


@numba.njit(cache=True, fastmath=True, nogil=True)
def _average(
    values: NDArray[np.float32],
    factors: NDArray[np.int64],
    starts: NDArray[np.int64],
    means: NDArray[np.float32],
) -> None:
    slices, rows, columns = means.shape
    line = np.empty(values.shape[2], dtype=np.float32)
    share = np.float32(1 / (factors[0] * factors[1] * factors[2]))
    for z in range(slices):
        for y in range(rows):
            line[:] = 0
            for dz in range(factors[0]):
                for dy in range(factors[1]):
                    source = values[z * factors[0] + dz, starts[1] + y * factors[1] + dy]
                    for x in range(len(line)):
                        line[x] += source[x]
            target = means[z, y]
            target[:] = 0
            for dx in range(factors[2]):
                for x in range(columns):
                    target[x] += line[np.uintp(starts[2] + x * factors[2] + dx)]
            for x in range(columns):
                target[x] *= share
