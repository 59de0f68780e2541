"""A nodule's voxels. Density says where it ends against air, and the network where against other tissue."""

import numpy as np

from cbir_node.analyses.nodule.detector import Star
from cbir_node.analyses.nodule.rays import Floats, Points, cast_rays
from cbir_node.imaging import masks
from cbir_node.imaging.resampling import AIR_HU, resample
from cbir_node.imaging.volume import Grid, Volume

RULE = (
    "A detected nodule is outlined halfway between its own density and that of the lung around it, and is "
    "cut off from vessels and the pleura. Diameters are axial."
)

_STEPS_PER_RADIUS = 12
_ALONG = np.linspace(0, 2, 21, dtype=np.float32)
"""In units of the star's reach."""
_SOFT_TISSUE_HU = 60.0
_RIM_MM = 1.7
_FAINTEST_HALO_HU, _DENSEST_HALO_HU = 90.0, -300.0
"""The first is above the lung beyond it."""


def delineate(ct: Volume, star: Star) -> Volume:
    """A mask on a fine axial grid. It is never empty."""
    reach_mm = _with_halo(ct, star, np.maximum(star.reach_mm, 1.0))
    profiles = _profiles(ct, star, reach_mm[:, None] * _ALONG)
    edge_hu = _edge_hu(profiles, float(reach_mm.mean()))
    ends_in_air = (profiles[:, (_ALONG > 0.85) & (_ALONG < 1.35)] < edge_hu).any(axis=1)
    limit_mm = np.where(ends_in_air, 1.2 * reach_mm + 0.5, reach_mm)
    step_mm = max(0.35, float(reach_mm.mean()) / _STEPS_PER_RADIUS)
    half_mm = np.ceil(limit_mm.max() / step_mm + 1) * step_mm
    hu = resample(
        ct, Grid.covering(star.center_mm - half_mm, star.center_mm + half_mm, step_mm), outside=AIR_HU
    )
    dense = np.argwhere(hu.values > edge_hu)
    mask = np.zeros(hu.values.shape, bool)
    mask[tuple(dense[_within(hu.grid.to_patient(dense) - star.center_mm, star.directions, limit_mm)].T)] = (
        True
    )
    if not mask.any():
        everywhere = np.argwhere(~mask)
        mask.flat[:] = _within(hu.grid.to_patient(everywhere) - star.center_mm, star.directions, reach_mm)
    whole = masks.filled_in_slices(masks.largest_piece(mask))
    return hu.with_values(whole).cropped(masks.bounding_box(whole, 1))


def center_of(mask: Volume) -> Points:
    return mask.grid.to_patient(np.argwhere(mask.values).mean(axis=0))


def radius_of(mask: Volume) -> float:
    """In mm, of the ball with the same volume."""
    return float(np.cbrt(np.count_nonzero(mask.values) * mask.grid.voxel_ml * 750 / np.pi))


def _profiles(ct: Volume, star: Star, radii_mm: Floats) -> Floats:
    """(directions, radii), where each direction has its own radii."""
    centers_mm = np.tile(star.center_mm, (len(radii_mm), 1))
    return cast_rays(ct, centers_mm, star.directions[:, None], radii_mm).reshape(radii_mm.shape)


def _with_halo(ct: Volume, star: Star, reach_mm: Floats) -> Floats:
    """The reach, widened by any ground glass that lies all around, well beyond the blur of a solid edge."""
    blur_mm = 1.2 + 0.4 * float(ct.grid.spacing_mm.max())
    beyond_mm = blur_mm + np.linspace(0, 6 + 1.5 * reach_mm.mean(), 30, dtype=np.float32)
    profiles = _profiles(ct, star, reach_mm[:, None] + beyond_mm)
    aerated = profiles[:, :3].mean(axis=1) < _DENSEST_HALO_HU
    if aerated.mean() < 0.3:
        return reach_mm
    typical = np.percentile(profiles[aerated], 40, axis=0)
    if typical[0] < typical.min() + _FAINTEST_HALO_HU:
        return reach_mm
    width_mm = beyond_mm[np.argmax(typical < (typical[0] + typical.min()) / 2)]
    return np.asarray(reach_mm + width_mm * aerated, dtype=np.float32)


def _edge_hu(profiles: Floats, radius_mm: float) -> float:
    """The nodule's density is read near its rim, so that ground glass around a solid core stays inside."""
    at = np.abs(_ALONG - np.clip(1 - _RIM_MM / radius_mm, 0.6, 0.8)).argmin()
    rim = min(float(np.median(profiles[:, at])), _SOFT_TISSUE_HU)
    lung = min(float(np.percentile(profiles[:, _ALONG > 1.35], 25)), -600.0)
    return (rim + lung) / 2


def _within(offsets_mm: Points, directions: Points, limit_mm: Floats) -> masks.Mask:
    distances_mm = np.linalg.norm(offsets_mm, axis=1)
    inside = distances_mm <= limit_mm.min()
    unsure = ~inside & (distances_mm <= limit_mm.max())
    nearest = (offsets_mm[unsure].astype(np.float32) @ directions.T.astype(np.float32)).argmax(axis=1)
    weights = np.exp(60 * (directions @ directions.T - 1))
    inside[unsure] = distances_mm[unsure] <= (weights @ limit_mm / weights.sum(axis=1))[nearest]
    return np.asarray(inside)
