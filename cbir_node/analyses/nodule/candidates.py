"""Places that could be a nodule: wherever density falls away in every direction, at any scale."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from cbir_node.analyses.nodule.patches import Floats, Points
from cbir_node.analyses.nodule.roundness import roundest_points
from cbir_node.imaging import masks
from cbir_node.imaging.cores import both, in_parallel
from cbir_node.imaging.resampling import AIR_HU
from cbir_node.imaging.smoothing import Band, along_axes, gaussian_bands, smoothed
from cbir_node.imaging.volume import Box, Volume

_STEP_MM = 1.25
_MARGIN_MM = 14.0
_IN_PLANE_BLUR_MM, _LEAST_SLICE_BLUR_MM = 0.45, 1.0
_COPY_SIGMA_MM = 0.65
_FINE_SIGMAS_MM = 1.2, 1.9
_COARSE_SCALES = ((3.0, 2), (4.6, 1), (7.0, 2), (10.5, 1))
"""Each sigma in mm, and the factor by which the grid is thinned on reaching it."""
_SLAB, _HALO = 28, 2
"""The slices that are searched at once, and those on either side that a peak of roundness depends on."""
_RADIUS_PER_SIGMA = 3**0.5
_LEAST_CURVATURE_HU = 9.0
_LIMITS_HU = AIR_HU, 100.0
"""Denser tissue is cut off, so that ribs and contrast do not outshine a nodule beside them."""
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
    bands = list(map(_resampling_band, near.values.shape, spacing_mm, blurs_mm))
    values = along_axes(near.values, bands, limits=(_LEAST_HU, np.inf))
    return Volume(values, near.index_to_patient_mm @ np.diag([*(_STEP_MM / spacing_mm), 1]))


def find_candidates(copy: Volume, region: Volume) -> Blobs:
    """Find the blobs of a `standard_copy`: a few thousand, nearly all of them bends and forks of vessels."""
    coarse, fine = both(
        lambda: _coarse_peaks(copy),
        lambda: [_fine_peaks(copy, region, sigma_mm) for sigma_mm in _FINE_SIGMAS_MM],
    )
    centers_mm = []
    for points_mm, strengths in (*fine, *coarse):
        inside = np.flatnonzero(contains(region, points_mm))
        centers_mm.append(points_mm[inside[np.argsort(-strengths[inside], kind="stable")[:_MOST_PER_SCALE]]])
    sigmas_mm = np.array([*_FINE_SIGMAS_MM, *(sigma_mm for sigma_mm, _ in _COARSE_SCALES)])
    return Blobs(
        np.concatenate(centers_mm), np.repeat(sigmas_mm * _RADIUS_PER_SIGMA, list(map(len, centers_mm)))
    )


def _fine_peaks(copy: Volume, region: Volume, sigma_mm: float) -> tuple[Points, Floats]:
    """Search the region at one scale, a slab at a time. The copy is too large to be smoothed whole."""
    bands = gaussian_bands(copy.values.shape, _added(sigma_mm, _COPY_SIGMA_MM) / _STEP_MM)

    def search(slab: tuple[Box, range]) -> tuple[Points, Floats]:
        box, slices = slab
        values = along_axes(copy.values, bands, box=box, limits=_LIMITS_HU)
        return _peaks(copy.cropped(box).with_values(values), sigma_mm, slices)

    found = [(np.empty((0, 3)), np.empty(0, np.float32)), *in_parallel(search, _slabs(copy, region))]
    return np.concatenate([points_mm for points_mm, _ in found]), np.concatenate([one for _, one in found])


def _slabs(copy: Volume, region: Volume) -> Iterator[tuple[Box, range]]:
    """Cut the copy into boxes that cover the region, and name the slices of each that no other searches."""
    margin_mm = region.grid.spacing_mm.max() / 2 + (_HALO + 1) * _STEP_MM
    margins_mm = np.array([[-margin_mm], [margin_mm]])
    for first in range(0, len(copy.values), _SLAB):
        own = slice(max(first - _HALO, 0), first + _SLAB + _HALO)
        bounds_mm = copy.cropped((own, slice(None), slice(None))).grid.bounds_mm
        part = region.cropped(region.grid.box(*bounds_mm))
        if part.values.any():
            bounds_mm = part.cropped(masks.bounding_box(part.values)).grid.bounds_mm
            _, rows, columns = copy.grid.box(*(bounds_mm + margins_mm))
            yield (own, rows, columns), range(first - own.start, first - own.start + _SLAB)


def _coarse_peaks(copy: Volume) -> list[tuple[Points, Floats]]:
    """Search at each coarse scale, whose level is made from the one before."""
    (reached_mm, step), *others = _COARSE_SCALES
    bands = gaussian_bands(copy.values.shape, _added(reached_mm, _COPY_SIGMA_MM) / _STEP_MM, step)
    level = copy.cropped((slice(None, None, step),) * 3).with_values(
        along_axes(copy.values, bands, limits=_LIMITS_HU)
    )
    found = [_peaks(level, reached_mm, range(len(level.values)))]
    for sigma_mm, step in others:
        level, reached_mm = smoothed(level, _added(sigma_mm, reached_mm), step), sigma_mm
        found.append(_peaks(level, sigma_mm, range(len(level.values))))
    return found


def _added(wanted_mm: float, reached_mm: float) -> float:
    """Return the sigma that takes a blur from one width to another."""
    return float((wanted_mm**2 - reached_mm**2) ** 0.5)


def _peaks(level: Volume, sigma_mm: float, slices: range) -> tuple[Points, Floats]:
    least = np.float32(_LEAST_CURVATURE_HU * (level.grid.spacing_mm[0] / sigma_mm) ** 2)
    indices, strengths = roundest_points(level.values, least, slices.start, slices.stop)
    return level.grid.to_patient(indices), strengths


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
