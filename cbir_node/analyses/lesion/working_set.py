"""What outlives a study's DICOM files: a lesion's widest slice, and the voxels around it."""

import numpy as np

from cbir_node.analyses.lesion.section import widest_slice
from cbir_node.imaging.volume import Volume

MR_WHITE = 1000
"""An MR is kept on a scale on which the bright end of the lesion's slice has this value."""

_MARGIN_MM = 25.0
_CROP_VOXELS = 300_000
_SLICE_PIXELS = 640**2


def working_set(image: Volume, mask: Volume, modality: str) -> dict[str, Volume]:
    """Keep all that the descriptor reads, and a crop to scroll through. A large one has fewer voxels."""
    plane, inside = widest_slice(image, mask)
    scale = mr_scale(plane) if modality == "MR" else 1.0
    low_mm, high_mm = mask.grid.bounds_mm
    crop = image.cropped(image.grid.box(low_mm - _MARGIN_MM, high_mm + _MARGIN_MM))
    every = slice(None, None, int(np.ceil(np.sqrt(plane.values.size / _SLICE_PIXELS))))
    if not inside.values[:, every, every].any():
        every = slice(None)
    kept = {
        "slice": _whole_numbers(plane.cropped((slice(None), every, every)), scale),
        "inside": inside.cropped((slice(None), every, every)),
        "mask": mask,
    }
    return kept | ({"crop": _whole_numbers(_thinned(crop), scale)} if len(crop.values) > 1 else {})


def mr_scale(plane: Volume) -> float:
    """Give the factor that puts an MR on the scale of `MR_WHITE`."""
    values = plane.values[:, ::2, ::2]
    tissue = values[values >= values.mean()]
    return MR_WHITE / max(float(np.percentile(tissue, 99.5)), 1e-9)


def _thinned(crop: Volume) -> Volume:
    """Leave out voxels along the finest axes until the crop is small enough."""
    steps = np.ones(3, int)
    while np.prod(np.ceil(crop.values.shape / steps)) > _CROP_VOXELS:
        steps[(steps * crop.grid.spacing_mm).argmin()] += 1
    z, y, x = (slice(None, None, int(step)) for step in steps)
    return crop.cropped((z, y, x))


def _whole_numbers(volume: Volume, scale: float) -> Volume:
    return volume.with_values(
        np.rint((volume.values * np.float32(scale)).clip(-32_768, 32_767)).astype(np.int16)
    )
