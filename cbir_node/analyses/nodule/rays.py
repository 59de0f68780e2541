"""Rays: the values along straight lines out of a point. The descriptor and the ratings read them."""

import numba
import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.patches import sample_around
from cbir_node.imaging.volume import Volume

Floats = NDArray[np.float32]
Points = NDArray[np.float64]


def cast_rays(
    volume: Volume, centers_mm: Points, directions: Points, radii_mm: Floats, turns: Points | None = None
) -> Floats:
    """Sample a volume linearly along rays, as (rays, centers, radii). Beyond its edge, the edge continues.

    `centers_mm` is (centers, 3) and `directions` (rays, 3). `turns` is (centers, 3, 3), and turns and
    stretches each center's rays.
    """
    offsets_mm = np.ascontiguousarray((directions.T[..., None] * radii_mm).reshape(3, -1), np.float32)
    turns = np.tile(np.eye(3), (len(centers_mm), 1, 1)) if turns is None else turns
    samples = sample_around(volume, centers_mm, turns, offsets_mm)
    return np.ascontiguousarray(samples.reshape(len(centers_mm), len(directions), -1).swapaxes(0, 1))


def circle(count: int) -> Points:
    """Spread directions evenly in the axial plane, as (count, 3)."""
    angles = np.arange(count) * 2 * np.pi / count
    return np.stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)], axis=-1)


def lung_window(hu: Floats) -> Floats:
    """Map HU to 0 for air, and to 1 for anything as dense as enhanced blood."""
    return np.clip((hu + 1000) / 1100, 0, 1)


def channels(hu: Floats) -> Floats:
    """Compute what a network reads of each ray: its density, how far that is unbroken, and any calcium."""
    density = lung_window(hu)
    calcium = np.clip((hu[..., ::2] - 100) / 400, 0, 1.5)
    return np.concatenate([2 * density - 1, 2 * running_minimum(density) - 0.6, calcium], axis=-1)


def running_minimum(rays: Floats) -> Floats:
    """Take the running minimum along each ray. It stays high only until the ray leaves what it started in."""
    return _running_minimum(np.ascontiguousarray(rays).reshape(-1, rays.shape[-1])).reshape(rays.shape)


@numba.njit(cache=True, fastmath=True, nogil=True)
def _running_minimum(rows: Floats) -> Floats:
    result = rows.copy()
    for row in range(len(rows)):
        for i in range(1, rows.shape[1]):
            result[row, i] = min(result[row, i], result[row, i - 1])
    return result
