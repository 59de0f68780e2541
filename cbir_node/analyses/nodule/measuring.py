"""A nodule's size, density, texture and uptake."""

from dataclasses import dataclass

import numpy as np

from cbir_node.analyses.nodule.shapes import padded
from cbir_node.imaging import masks
from cbir_node.imaging.diameters import axial_diameters_mm
from cbir_node.imaging.masks import voxels_mm
from cbir_node.imaging.resampling import AIR_HU, resample
from cbir_node.imaging.volume import Volume

SOLID, PART_SOLID, NON_SOLID = "solid", "part-solid", "non-solid"

_LUNG_HU, _SOLID_HU, _CALCIUM_HU = -850.0, -300.0, 200.0
_IN_PLANE_BLUR_MM = 2.5
_RIM_MM = 2.2
_WIDE_SLICE = 0.75
_SMALLEST_PART_SOLID_MM = 6.0
_LEAST_SOLID_SHARE, _LEAST_PART_SOLID_SHARE = 0.65, 0.15


@dataclass(frozen=True, slots=True)
class Measured:
    figures: dict[str, float]
    texture: str
    is_calcified: bool


def measure(ct: Volume, mask: Volume, thickness_mm: float | None = None) -> Measured:
    """Measure a lesion. Its texture is judged away from the rim, where the scanner blurs it with the lung.

    `thickness_mm` is that of the slices, which exceeds their spacing where they overlap.
    """
    mask = padded(mask.canonical(), (0, 1, 1))
    hu = resample(ct, mask.grid, outside=AIR_HU).values
    long_mm, short_mm = axial_diameters_mm(mask)
    mean_mm = (long_mm + short_mm) / 2
    areas = mask.values.sum(axis=(1, 2), keepdims=True)
    wide = mask.values & (areas >= _WIDE_SLICE * areas.max())
    depth_mm = masks.distance_mm(~wide, (1e3, *mask.grid.spacing_mm[1:]), short_mm / 2 + 2)
    interior = depth_mm >= min(_RIM_MM, 0.6 * depth_mm.max())
    core_hu = hu[interior & (depth_mm >= 0.5 * depth_mm.max())]

    # Blur takes more of its density from a small nodule.
    slice_mm = max(float(ct.canonical().grid.spacing_mm[0]), thickness_mm or 0)
    recovered = 1 - np.exp(-(mean_mm**2) / (2 * (slice_mm**2 + _IN_PLANE_BLUR_MM**2)))
    solid = mask.values & (hu > _LUNG_HU + (_SOLID_HU - _LUNG_HU) * recovered)
    tissue = interior & (hu > min(_LUNG_HU + 50, np.median(hu[interior]) - 1))
    share = float(solid[tissue].mean())
    if long_mm < _SMALLEST_PART_SOLID_MM:
        texture = SOLID if share >= 0.3 else NON_SOLID
    elif share >= _LEAST_SOLID_SHARE:
        texture = SOLID
    else:
        texture = PART_SOLID if share >= _LEAST_PART_SOLID_SHARE else NON_SOLID
    figures = {
        "volume_ml": int(mask.values.sum()) * mask.grid.voxel_ml,
        "diameter_mm": long_mm,
        "short_diameter_mm": short_mm,
        "mean_diameter_mm": mean_mm,
        "mean_hu": float(core_hu.mean()),
        "solid_fraction": 100 * share,
    }
    if texture == PART_SOLID:
        figures["solid_diameter_mm"] = axial_diameters_mm(mask.with_values(masks.largest_piece(solid)))[0]
    return Measured(figures, texture, bool(np.median(core_hu) > _CALCIUM_HU))


def suv_max(pet: Volume, mask: Volume) -> float | None:
    """Return the highest of the PET's own voxels that the mask reaches. None unless the PET covers it all."""
    indices = np.rint(pet.grid.to_index(voxels_mm(mask))).astype(int)
    if (indices < 0).any() or (indices >= pet.values.shape).any():
        return None
    return float(pet.values[tuple(indices.T)].max())
