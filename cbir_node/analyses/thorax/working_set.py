"""What outlives a study's DICOM files: the voxels around its lesions."""

from collections.abc import Sequence

import numpy as np

from cbir_node.analyses.chest.loading import CtAround
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.imaging.coarsening import coarsened
from cbir_node.imaging.resampling import AIR_HU, resample
from cbir_node.imaging.volume import Volume

_MOST_CROPS = 6
_CROP_MARGIN_MM = 30.0
_CROP_VOXELS = 48**3


def working_set(scene: Scene, ct_around: CtAround, outlines: Sequence[Volume]) -> dict[str, Volume]:
    """Crop, for the first findings, the mask, the PET's own voxels and the CT, as far as the rings reach."""
    volumes = {}
    for index, outline in enumerate(outlines[:_MOST_CROPS]):
        low_mm, high_mm = outline.grid.bounds_mm + np.array([[-_CROP_MARGIN_MM], [_CROP_MARGIN_MM]])
        step_mm = max(2.0, float(np.prod(high_mm - low_mm) / _CROP_VOXELS) ** (1 / 3))
        ct = ct_around(np.array([low_mm, high_mm]))
        hu = coarsened(ct.cropped(ct.grid.box(low_mm, high_mm)), step_mm, outside=AIR_HU)
        suv = scene.pet.cropped(scene.pet.grid.box(low_mm, high_mm))
        if suv.values.size > _CROP_VOXELS:
            suv = resample(suv, hu.grid)
        # Whole HU and 64ths of an SUV leave the low bits empty, and so compress to a third.
        volumes[f"ct-{index}"] = hu.with_values(np.round(hu.values))
        volumes[f"suv-{index}"] = suv.with_values(np.round(suv.values * 64) / 64)
        volumes[f"mask-{index}"] = outline.with_values(outline.values.copy())
    return volumes
