"""Deformable registration by local correlation, which needs neither equal intensities nor an even coil."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numba
import numpy as np
from numpy.typing import NDArray

from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.resampling import sample
from cbir_node.imaging.smoothing import gaussian, smoothed
from cbir_node.imaging.volume import Grid, Volume

Image = NDArray[np.float32]

_FLAT = np.float32(1e-3)
"""The local variance below which an image is taken to show noise alone."""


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
        nearest = moving.values.dtype.kind != "f"
        (values,) = sample(
            moving.values[None], to_moving, self.grid.shape, shift=self.shift, nearest=nearest, outside=0
        )
        return Volume(values.astype(moving.values.dtype, copy=False), self.grid.index_to_patient_mm)

    def on(self, grid: Grid) -> "Warp":
        """Resample the displacement to a finer or coarser grid with the same axes."""
        to_own = np.linalg.inv(self.grid.index_to_patient_mm) @ grid.index_to_patient_mm
        shift = sample(self.shift, to_own, grid.shape)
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
    window, fluid, elastic = (mm / spacing_mm for mm in (level.window_mm, level.fluid_mm, level.elastic_mm))
    target_mean, target_square = _smoothed_each((target, target * target), window)

    def forces_on(pulled: Image) -> Image:
        mean, square, product = _smoothed_each((pulled, pulled * pulled, pulled * target), window)
        return _forces(target, target_mean, target_square, pulled, mean, square, product)

    for iteration in range(level.iterations):
        step = np.stack(_smoothed_each(forces_on(warp.pull(source).values), fluid))
        length = np.sqrt((step[:, ::2, ::2, ::2] ** 2).sum(axis=0))
        voxels = 0.6 * (1 - 0.6 * iteration / level.iterations)
        step *= voxels / max(float(np.percentile(length, 99.9)), 1e-6)
        # Small steps that are composed, not added, keep the warp from folding.
        np.clip(step, -voxels, voxels, out=step)
        step += sample(warp.shift, np.eye(4), warp.grid.shape, shift=step)
        warp = Warp(warp.grid, np.stack(_smoothed_each(step, elastic)))
    return warp


def _smoothed_each(images: Iterable[Image], sigma: NDArray[np.float64]) -> list[Image]:
    return in_parallel(partial(gaussian, sigma=sigma), images)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _forces(
    target: Image,
    target_mean: Image,
    target_square: Image,
    pulled: Image,
    mean: Image,
    square: Image,
    product: Image,
) -> Image:
    """Compute the (3, z, y, x) push that raises the local correlation, from the images and local means."""
    slices, rows, columns = target.shape
    forces, force = np.empty((3, slices, rows, columns), np.float32), np.empty(columns, np.float32)
    for z in range(slices):
        for y in range(rows):
            for x in range(columns):
                own, other = mean[z, y, x], target_mean[z, y, x]
                variance = square[z, y, x] - own * own + _FLAT
                target_variance = target_square[z, y, x] - other * other + _FLAT
                covariance = max(product[z, y, x] - own * other, np.float32(0))
                residual = target[z, y, x] - other - covariance / variance * (pulled[z, y, x] - own)
                force[x] = residual * (covariance + _FLAT) / (variance * target_variance)
            z0, z1, y0, y1 = max(z - 1, 0), min(z + 1, slices - 1), max(y - 1, 0), min(y + 1, rows - 1)
            for x in range(columns):
                forces[0, z, y, x] = force[x] * (pulled[z1, y, x] - pulled[z0, y, x]) / np.float32(z1 - z0)
                forces[1, z, y, x] = force[x] * (pulled[z, y1, x] - pulled[z, y0, x]) / np.float32(y1 - y0)
            for x in range(columns):
                x0, x1 = max(x - 1, 0), min(x + 1, columns - 1)
                forces[2, z, y, x] = force[x] * (pulled[z, y, x1] - pulled[z, y, x0]) / np.float32(x1 - x0)
    return forces
