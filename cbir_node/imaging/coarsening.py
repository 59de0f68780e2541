"""A coarse, axial copy of a fine volume, for work that needs anatomy and not detail."""

import numba
import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume


def coarsened(volume: Volume, step_mm: float, *, outside: float) -> Volume:
    """Resample a volume to an axial grid of cubic voxels with the same center. Finer voxels are averaged."""
    factors = np.clip(np.round(step_mm / volume.grid.spacing_mm - 0.1), 1, volume.values.shape).astype(int)
    starts = np.array(volume.values.shape) % factors // 2
    to_fine = np.diag([*factors, 1.0])
    to_fine[:3, 3] = starts + (factors - 1) / 2
    values = volume.values.astype(np.float32, copy=False)
    averaged = Volume(_block_means(values, factors, starts), volume.index_to_patient_mm @ to_fine)
    low_mm, high_mm = volume.grid.bounds_mm
    half_mm = np.floor((high_mm - low_mm) / step_mm) * step_mm / 2
    center_mm = (low_mm + high_mm) / 2
    return resample(
        averaged, Grid.covering(center_mm - half_mm, center_mm + half_mm, step_mm), outside=outside
    )


@numba.njit(cache=True, fastmath=True, nogil=True)
def _block_means(
    values: NDArray[np.float32], factors: NDArray[np.int64], starts: NDArray[np.int64]
) -> NDArray[np.float32]:
    slices, rows, columns = np.array(values.shape) // factors
    means = np.empty((slices, rows, columns), dtype=np.float32)
    line = np.empty(values.shape[2], dtype=np.float32)
    share = np.float32(1 / factors.prod())
    for z in range(slices):
        for y in range(rows):
            line[:] = 0
            for dz in range(factors[0]):
                for dy in range(factors[1]):
                    source = values[starts[0] + z * factors[0] + dz, starts[1] + y * factors[1] + dy]
                    for x in range(len(line)):
                        line[x] += source[x]
            for x in range(columns):
                total = np.float32(0)
                for dx in range(factors[2]):
                    total += line[starts[2] + x * factors[2] + dx]
                means[z, y, x] = total * share
    return means
