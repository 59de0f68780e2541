"""Rays: the values along straight lines out of a point. The descriptor and the ratings read them."""

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbir_node.imaging.volume import Volume

Floats = NDArray[np.float32]
Points = NDArray[np.float64]


def cast_rays(volume: Volume, centers_mm: Points, directions: Points, radii_mm: Floats) -> Floats:
    """Sample a volume linearly along rays, as (rays, centers, radii). Beyond its edge, the edge continues.

    `centers_mm` is (centers, 3). `directions` is (rays, 3) and `radii_mm` is (radii,), or one set per center.
    """
    to_index = np.linalg.inv(volume.index_to_patient_mm)[:3, :3]
    count = len(centers_mm)
    steps = np.broadcast_to(directions @ to_index.T, (count, *directions.shape[-2:]))
    return _cast(
        np.ascontiguousarray(volume.values, np.float32),
        volume.grid.to_index(centers_mm).astype(np.float32),
        np.array(steps, np.float32, order="C"),
        np.array(np.broadcast_to(radii_mm, (count, radii_mm.shape[-1])), np.float32, order="C"),
    )


def circle(count: int, turn: ArrayLike = 0.0) -> Points:
    """Spread directions evenly in the axial plane, as (count, 3), or one set for each of several turns."""
    angles = np.arange(count) * 2 * np.pi / count + np.asarray(turn)[..., None]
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


@numba.njit(cache=True, fastmath=True, nogil=True)
def _cast(values: Floats, centers: Floats, steps: Floats, radii: Floats) -> Floats:
    result = np.empty((steps.shape[1], len(centers), radii.shape[1]), np.float32)
    last_z, last_y, last_x = values.shape[0] - 1, values.shape[1] - 1, values.shape[2] - 1
    for i in range(len(centers)):
        for ray in range(steps.shape[1]):
            for r in range(radii.shape[1]):
                z = min(max(centers[i, 0] + steps[i, ray, 0] * radii[i, r], 0), last_z)
                y = min(max(centers[i, 1] + steps[i, ray, 1] * radii[i, r], 0), last_y)
                x = min(max(centers[i, 2] + steps[i, ray, 2] * radii[i, r], 0), last_x)
                z0, y0, x0 = int(z), int(y), int(x)
                z1, y1, x1 = min(z0 + 1, last_z), min(y0 + 1, last_y), min(x0 + 1, last_x)
                u, v, w = z - z0, y - y0, x - x0
                a = values[z0, y0, x0] * (1 - w) + values[z0, y0, x1] * w
                b = values[z0, y1, x0] * (1 - w) + values[z0, y1, x1] * w
                c = values[z1, y0, x0] * (1 - w) + values[z1, y0, x1] * w
                d = values[z1, y1, x0] * (1 - w) + values[z1, y1, x1] * w
                result[ray, i, r] = (a * (1 - v) + b * v) * (1 - u) + (c * (1 - v) + d * v) * u
    return result
