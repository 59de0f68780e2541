"""How much a nodule must be enlarged to look like itself in another scan, while its surroundings stay."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.optimize import least_squares

Floats = NDArray[np.floating]

_BLUR_MM, _BLUR_PER_SLICE = 1.1, 0.4
"""The width at which two scans are compared, and what each millimeter of a slice adds to it."""
_KERNEL_MM = 0.5
_RIM_MM = 2.0
_MOST_POINTS = 1500
_TOLERANCE, _COST_OF_STAYING = 0.1, 0.02
"""Both are shares of the nodule's attenuation."""
_COST_OF_SHIFT, _COST_OF_STRETCH = 0.02, 0.5


@dataclass(frozen=True, slots=True, eq=False)
class View:
    """One scan of a nodule in a cube. Two views of a nodule share their cube."""

    tissue: Floats
    """0 for the lung around the nodule, and 1 for soft tissue."""
    away_mm: Floats
    """The distance from the outline, which is 0 within it."""
    slice_mm: float


def enlargement(small: View, large: View, step_mm: float, guess: float) -> float:
    """Find the ratio of volumes at which the small nodule, stretched along each axis, best fits the large.

    A voxel may instead be explained by what lay there before. So a vessel within the outline, which
    does not grow, does not lower the ratio.
    """
    blur_mm = np.hypot(_BLUR_MM, [_BLUR_PER_SLICE * max(small.slice_mm, large.slice_mm), 0, 0])
    # Enlarging a picture also enlarges its blur.
    nodule = _blurred(small, blur_mm / np.cbrt(guess), step_mm) * np.clip(1.5 - small.away_mm / _RIM_MM, 0, 1)
    before = _blurred(small, blur_mm, step_mm)
    center = np.array(ndimage.center_of_mass(small.away_mm == 0))
    points = np.argwhere(np.minimum(small.away_mm, large.away_mm) <= _RIM_MM)
    points = points[:: len(points) // _MOST_POINTS + 1]
    after = _blurred(large, blur_mm, step_mm)[tuple(points.T)]
    height = max(float(np.percentile(after, 90)), 0.2)

    def misfit(unknowns: Floats) -> Floats:
        logs, own_shift, lung_shift = unknowns.reshape(3, 3)
        grown = _at(nodule, center + (points - center - own_shift) / np.exp(logs))
        stayed = _at(before, points - lung_shift)
        errors = np.minimum(
            np.abs(after - np.maximum(grown, stayed)) / height,
            np.abs(after - stayed) / height + _COST_OF_STAYING,
        )
        return np.concatenate(
            [errors, _COST_OF_STRETCH * (logs - logs.mean()), _COST_OF_SHIFT * unknowns[3:]]
        )

    starts = [np.repeat([np.log(ratio) / 3, 0.01, 0.01], 3) for ratio in (guess, 1.6 * guess)]
    fits = [
        least_squares(misfit, start, loss="cauchy", f_scale=_TOLERANCE, xtol=1e-3, ftol=1e-3, max_nfev=20)
        for start in starts
    ]
    return float(np.exp(min(fits, key=lambda fit: fit.cost).x[:3].sum()))


def _blurred(view: View, to_mm: Floats, step_mm: float) -> Floats:
    """Add as much blur to a view as brings it to the given width along each axis."""
    own_mm = np.hypot(_KERNEL_MM, [_BLUR_PER_SLICE * view.slice_mm, 0, 0])
    more_mm = np.sqrt(np.maximum(to_mm**2 - own_mm**2, 0))
    return np.asarray(ndimage.gaussian_filter(view.tissue, more_mm / step_mm))


def _at(values: Floats, points: Floats) -> Floats:
    return np.asarray(ndimage.map_coordinates(values, points.T, order=1, mode="nearest"))
