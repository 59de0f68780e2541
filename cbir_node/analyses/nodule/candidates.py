"""Places that could be a nodule: wherever density falls away in every direction, at any scale."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from cbir_node.analyses.nodule.patches import Points
from cbir_node.analyses.nodule.roundness import roundest_points
from cbir_node.imaging import masks
from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.resampling import AIR_HU
from cbir_node.imaging.smoothing import Band, along_axes, smoothed
from cbir_node.imaging.volume import Volume

_STEP_MM = 1.25
_MARGIN_MM = 14.0
_IN_PLANE_BLUR_MM, _LEAST_SLICE_BLUR_MM = 0.45, 1.0
_SCALES = ((1.2, 1), (1.9, 1), (3.0, 2), (4.6, 1), (7.0, 2), (10.5, 1))
"""Each sigma in mm, and the factor by which the grid is thinned on reaching it."""
_RADIUS_PER_SIGMA = 3**0.5
_LEAST_CURVATURE_HU = 9.0
_DENSEST_HU = 100.0
"""Denser tissue is cut to this, so that ribs and contrast do not outshine a nodule beside them."""
_MOST_PER_SCALE = 3000
_LEAST_HU = -1100.0
"""Padding outside the field of view is raised to this."""


@dataclass(frozen=True, slots=True, eq=False)
class Blobs:
    centers_mm: Points
    radii_mm: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.radii_mm)

    def __getitem__(self, which: slice | NDArray[np.intp] | NDArray[np.bool_]) -> "Blobs":
        return Blobs(self.centers_mm[which], self.radii_mm[which])


def standard_copy(ct: Volume, region: Volume) -> Volume:
    """Return the CT around a region on cubic voxels, blurred so that kernels and slices differ little."""
    bounds_mm = region.cropped(masks.bounding_box(region.values)).grid.bounds_mm
    near = ct.cropped(ct.grid.box(bounds_mm[0] - _MARGIN_MM, bounds_mm[1] + _MARGIN_MM)).canonical()
    spacing_mm = near.grid.spacing_mm
    # Slices that touch, read with linear interpolation, blur with a sigma of half their spacing.
    slice_blur_mm = max(_LEAST_SLICE_BLUR_MM**2 - (spacing_mm[0] / 2) ** 2, 0) ** 0.5
    blurs_mm = slice_blur_mm, _IN_PLANE_BLUR_MM, _IN_PLANE_BLUR_MM
    z, y, x = map(_resampling_band, near.values.shape, spacing_mm, blurs_mm)
    values = along_axes(near.values, z, y, x, least=_LEAST_HU)
    return Volume(values, near.index_to_patient_mm @ np.diag([*(_STEP_MM / spacing_mm), 1]))


def find_candidates(copy: Volume, region: Volume) -> Blobs:
    """Find the blobs of a `standard_copy`: a few thousand, nearly all of them bends and forks of vessels."""
    level = copy.with_values(np.clip(copy.values, AIR_HU, _DENSEST_HU))
    reached_mm, levels = 0.65, []
    for sigma_mm, thinning in _SCALES:
        level, reached_mm = smoothed(level, (sigma_mm**2 - reached_mm**2) ** 0.5, thinning), sigma_mm
        levels.append((level, sigma_mm))
    centers_mm = in_parallel(lambda pair: _centers_mm(*pair, region), levels)
    radii_mm = [sigma_mm * _RADIUS_PER_SIGMA for sigma_mm, _ in _SCALES]
    return Blobs(np.concatenate(centers_mm), np.repeat(radii_mm, [len(some) for some in centers_mm]))


def _centers_mm(level: Volume, sigma_mm: float, region: Volume) -> Points:
    """Find the strongest blobs in the region at one scale."""
    least = np.float32(_LEAST_CURVATURE_HU * (level.grid.spacing_mm[0] / sigma_mm) ** 2)
    indices, strengths = roundest_points(level.values, least)
    points_mm = level.grid.to_patient(indices[np.argsort(-strengths, kind="stable")])
    return points_mm[contains(region, points_mm)][:_MOST_PER_SCALE]


def contains(mask: Volume, points_mm: Points) -> NDArray[np.bool_]:
    """Tell whether each of (n, 3) points lies in a voxel of the mask."""
    indices = np.rint(mask.grid.to_index(points_mm)).astype(int)
    clipped = np.clip(indices, 0, np.array(mask.values.shape) - 1)
    return np.asarray(mask.values[tuple(clipped.T)] & (indices == clipped).all(axis=1))


def _resampling_band(length: int, spacing_mm: float, blur_mm: float) -> Band:
    """Make weights that blur one axis and read it every `_STEP_MM`, from its first voxel on."""
    old = np.arange(length)
    linear = np.maximum(1 - np.abs(np.arange(0, length - 1 + 1e-6, _STEP_MM / spacing_mm)[:, None] - old), 0)
    return Band(gaussian_filter1d(linear, max(blur_mm / spacing_mm, 1e-3), axis=1, truncate=3))
