"""The one place where our axis order, (slice, row, column), meets SimpleITK's."""

import numpy as np
import SimpleITK as sitk

from cbir_node.imaging.volume import Grid, Volume


def itk_geometry(grid: Grid) -> tuple[list[float], list[float], list[float]]:
    """Return a grid's origin, spacing and direction as SimpleITK takes them."""
    directions = grid.index_to_patient_mm[:3, :3] / grid.spacing_mm
    return (
        grid.index_to_patient_mm[:3, 3].tolist(),
        grid.spacing_mm[::-1].tolist(),
        directions[:, ::-1].ravel().tolist(),
    )


def to_itk(volume: Volume) -> sitk.Image:
    values = volume.values.astype(np.uint8) if volume.values.dtype == bool else volume.values
    image = sitk.GetImageFromArray(np.ascontiguousarray(values), isVector=False)
    origin, spacing, direction = itk_geometry(volume.grid)
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    image.SetDirection(direction)
    return image


def from_itk(image: sitk.Image) -> Volume:
    matrix = np.eye(4)
    matrix[:3, :3] = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())[:, ::-1]
    matrix[:3, 3] = image.GetOrigin()
    return Volume(sitk.GetArrayFromImage(image), matrix)


def resample_by_itk(volume: Volume, grid: Grid, outside: float = 0.0) -> Volume:
    """Resample as `resampling.resample` does, more slowly, and with ITK's own rounding."""
    how = sitk.sitkLinear if volume.values.dtype.kind == "f" else sitk.sitkNearestNeighbor
    size = [int(n) for n in grid.shape[::-1]]
    image = sitk.Resample(to_itk(volume), size, sitk.Transform(), how, *itk_geometry(grid), outside)
    return Volume(sitk.GetArrayFromImage(image), grid.index_to_patient_mm)
