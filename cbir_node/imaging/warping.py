"""Deformable registration by local correlation, which needs neither equal intensities nor an even coil."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.smoothing import gaussian, smoothed
from cbir_node.imaging.volume import Grid, Volume

Image = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Level:
    """One scale of a registration. The lengths are sigmas of Gaussians."""

    shrink: int
    iterations: int
    window_mm: float
    """The neighborhood in which the images are correlated."""
    fluid_mm: float
    """Smooths each step."""
    elastic_mm: float
    """Smooths the sum of the steps, which pulls it back toward the start."""


@dataclass(frozen=True, slots=True, eq=False)
class Warp:
    """A displacement (3, slices, rows, columns) of each voxel of a grid, in that grid's indices."""

    grid: Grid
    shift: Image

    @classmethod
    def none(cls, grid: Grid) -> "Warp":
        return cls(grid, np.zeros((3, *grid.shape), np.float32))

    def pull(self, moving: Volume) -> Volume:
        """Sample `moving` at the displaced voxels: linear for images, nearest for labels, 0 outside it."""
        to_moving = np.linalg.inv(moving.index_to_patient_mm) @ self.grid.index_to_patient_mm
        source = np.ascontiguousarray(moving.values, dtype=np.float32)
        values = _sample(source[None], to_moving, self.shift, moving.values.dtype.kind != "f", 0.5)[0]
        return Volume(values.astype(moving.values.dtype, copy=False), self.grid.index_to_patient_mm)

    def on(self, grid: Grid) -> "Warp":
        """Resample the displacement to a finer or coarser grid with the same axes."""
        to_own = np.linalg.inv(self.grid.index_to_patient_mm) @ grid.index_to_patient_mm
        shift = _sample(self.shift, to_own, Warp.none(grid).shift, False, np.inf)
        return Warp(grid, np.divide(shift, to_own.diagonal()[:3, None, None, None], dtype=np.float32))

    def expansion(self) -> Image:
        """Compute the Jacobian determinant at each voxel. At or below 0, the warp folds."""
        (a, b, c), (d, e, f), (g, h, i) = (np.gradient(part) for part in self.shift)
        a, e, i = a + 1, e + 1, i + 1
        return np.asarray(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))


def deform(fixed: Volume, moving: Volume, levels: Sequence[Level]) -> Warp:
    """Find the warp that pulls `moving` onto `fixed`.

    They must be aligned already, and of about unit height.
    """
    warp = None
    for level in levels:
        blur_mm = 0.4 * fixed.grid.spacing_mm.mean() * (level.shrink**2 - 1) ** 0.5
        target, source = smoothed(fixed, blur_mm, level.shrink), smoothed(moving, blur_mm)
        warp = warp.on(target.grid) if warp else Warp.none(target.grid)
        warp = _descend(target.values, source, warp, level)
    return warp.on(fixed.grid) if warp else Warp.none(fixed.grid)


def _descend(target: Image, source: Volume, warp: Warp, level: Level) -> Warp:
    spacing_mm = warp.grid.spacing_mm
    window = level.window_mm / spacing_mm
    target_mean = gaussian(target, window)
    target_variance = gaussian(target * target, window) - target_mean**2 + _FLAT
    for iteration in range(level.iterations):
        pulled = warp.pull(source).values
        mean = gaussian(pulled, window)
        variance = gaussian(pulled * pulled, window) - mean**2 + _FLAT
        covariance = np.maximum(gaussian(pulled * target, window) - mean * target_mean, 0)
        residual = target - target_mean - covariance / variance * (pulled - mean)
        force = residual * (covariance + _FLAT) / (variance * target_variance)
        step = gaussian(np.stack(np.gradient(pulled)) * force, level.fluid_mm / spacing_mm)
        length = np.sqrt((step[:, ::2, ::2, ::2] ** 2).sum(axis=0))
        voxels = 0.6 * (1 - 0.6 * iteration / level.iterations)
        step *= voxels / max(float(np.percentile(length, 99.9)), 1e-6)
        # Small steps that are composed, not added, keep the warp from folding.
        np.clip(step, -voxels, voxels, out=step)
        shift = step + _sample(warp.shift, np.eye(4), step, False, np.inf)
        warp = Warp(warp.grid, gaussian(shift, level.elastic_mm / spacing_mm))
    return warp


_FLAT = 1e-3
"""The local variance below which an image is taken to show noise alone."""


@numba.njit(cache=True, nogil=True)
def _sample(source: Image, m: NDArray[Any], shift: Image, nearest: bool, reach: float) -> Image:
    """Sample each channel of `source` at m @ (index + shift). Its edges go on for `reach` voxels, then 0."""
    channels, slices, rows, columns = source.shape
    result = np.zeros((channels, *shift.shape[1:]), np.float32)
    for k, j, i in np.ndindex(shift.shape[1:]):
        a, b, c = k + shift[0, k, j, i], j + shift[1, k, j, i], i + shift[2, k, j, i]
        z = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3]
        y = m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3]
        x = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3]
        if not max(-z, -y, -x, z - slices + 1, y - rows + 1, x - columns + 1) < reach:
            continue
        z, y, x = min(max(z, 0), slices - 1), min(max(y, 0), rows - 1), min(max(x, 0), columns - 1)
        if nearest:
            z, y, x = np.rint(z), np.rint(y), np.rint(x)
        z0, y0, x0 = int(z), int(y), int(x)
        z1, y1, x1 = min(z0 + 1, slices - 1), min(y0 + 1, rows - 1), min(x0 + 1, columns - 1)
        w, v, u = z - z0, y - y0, x - x0
        for n in range(channels):
            low = (1 - v) * ((1 - u) * source[n, z0, y0, x0] + u * source[n, z0, y0, x1])
            low += v * ((1 - u) * source[n, z0, y1, x0] + u * source[n, z0, y1, x1])
            high = (1 - v) * ((1 - u) * source[n, z1, y0, x0] + u * source[n, z1, y0, x1])
            high += v * ((1 - u) * source[n, z1, y1, x0] + u * source[n, z1, y1, x1])
            result[n, k, j, i] = (1 - w) * low + w * high
    return result
