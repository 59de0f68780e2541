"""How much a nodule has grown, from the tissue at its place in two scans.

Two outlines of one nodule can differ twofold in volume, as when one of them takes in a vessel. The sum of
the attenuation in a region hardly depends on the outline, the kernel or the slice thickness.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from cbir_node.analyses.nodule.enlargement import View, enlargement
from cbir_node.analyses.nodule.shapes import center_of, reach_of
from cbir_node.domain.case import Case
from cbir_node.domain.follow_up import Growth
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid

Floats = NDArray[np.float32]

_LEAST_RATIO = 1.2
"""Of the tissue in a region that holds both outlines. `benchmarks.nodules.follow_up` measures its error."""
_MOST_DISAGREEMENT = 1.5
_FIT_MARGIN = 1.04
"""The larger of two estimates runs high, so the fitted one must win by this much."""
_LUNG_HU, _AERATED_HU, _TISSUE_HU = -850.0, -600.0, 40.0
_RIM_MM, _SHELL_MM = 2.0, (2.5, 6.5)
_SMALLEST_STEP_MM, _STEPS_PER_HALF_WIDTH = 0.8, 18


def growth(earlier: Case, later: Case) -> Growth:
    """Compare two scans of a nodule. Where the two ways to measure it disagree, the error is unknown."""
    half_mm = max(reach_of(case.working_set["mask"]) for case in (earlier, later)) + 8
    step_mm = max(_SMALLEST_STEP_MM, half_mm / _STEPS_PER_HALF_WIDTH)
    hu, masks = np.stack([_around(case, half_mm, step_mm) for case in (earlier, later)], axis=1)
    shift = _shift(hu, masks.any(axis=0), step_mm)
    hu[1], masks[1] = (
        ndimage.shift(hu[1], shift, order=1, mode="nearest"),
        ndimage.shift(masks[1], shift, order=0),
    )

    away_mm = np.stack([ndimage.distance_transform_edt(mask == 0, step_mm) for mask in masks])
    from_either_mm = away_mm.min(axis=0)
    shell = (from_either_mm > _SHELL_MM[0]) & (from_either_mm < _SHELL_MM[1])
    tissue = _tissue_shares(hu, shell, step_mm)
    own = (tissue * (away_mm <= _RIM_MM)).sum(axis=(1, 2, 3))
    shared = tissue[:, from_either_mm <= _RIM_MM].sum(axis=1)
    if min(*own, *shared) <= 0:
        return Growth(None, None)
    own_ratio, shared_ratio = float(own[1] / own[0]), float(shared[1] / shared[0])
    slices_mm = [float(case.working_set["ct"].canonical().grid.spacing_mm[0]) for case in (earlier, later)]
    views = list(map(View, tissue, away_mm, slices_mm))
    # Both regions hold vessels that do not grow, so their tissue proves a change but understates it.
    if max(shared_ratio, 1 / shared_ratio) >= _LEAST_RATIO:
        way = 1 if shared_ratio > 1 else -1
        small, large = views[::way]
        at_least = max(own_ratio**way, shared_ratio**way)
        fitted = enlargement(small, large, step_mm, at_least) / _FIT_MARGIN
        return Growth(max(at_least, fitted) ** way, _LEAST_RATIO)
    agree = 1 / _MOST_DISAGREEMENT < own_ratio < _MOST_DISAGREEMENT
    return Growth(shared_ratio, _LEAST_RATIO) if agree else Growth(None, None)


def _around(case: Case, half_mm: float, step_mm: float) -> Floats:
    """Give the CT and the mask in a cube about the nodule's center, as (2, n, n, n)."""
    ct, mask = case.working_set["ct"], case.working_set["mask"]
    size = int(2 * half_mm / step_mm) + 1
    grid = Grid.axial((size, size, size), (step_mm,) * 3, center_of(mask) - half_mm)
    hu = resample(ct.with_values(ct.values.astype(np.float32)), grid, outside=_LUNG_HU)
    return np.stack([hu.values, resample(mask, grid).values]).astype(np.float32)


def _shift(hu: Floats, lesion: NDArray[np.bool_], step_mm: float) -> NDArray[np.float64]:
    """Find the shift, in voxels, that lays the later nodule and what touches it on the earlier."""
    nearness = np.exp(-((ndimage.distance_transform_edt(~lesion, step_mm) / 3) ** 2) / 2)
    earlier, later = (ndimage.gaussian_filter(np.minimum(one, 100), 1 / step_mm) - _LUNG_HU for one in hu)
    found = phase_cross_correlation(
        earlier * nearness, later * nearness, upsample_factor=4, normalization=None
    )
    return np.asarray(found[0])


def _tissue_shares(hu: Floats, shell: NDArray[np.bool_], step_mm: float) -> Floats:
    """Scale each scan so that the lung around the nodule, whatever the breath, is 0 and soft tissue is 1."""
    aerated = shell & (ndimage.gaussian_filter(hu, 1 / step_mm, axes=(1, 2, 3)) < _AERATED_HU).all(axis=0)
    lung_hu = hu[:, aerated].mean(axis=1) if aerated.sum() >= 20 else np.full(2, _LUNG_HU)
    lung_hu = lung_hu[:, None, None, None]
    return np.asarray((hu - lung_hu) / (_TISSUE_HU - lung_hu), np.float32)
