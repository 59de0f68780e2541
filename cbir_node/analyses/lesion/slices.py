"""The plane of a series' slices, and views that lie in it."""

import numpy as np
from numpy.typing import ArrayLike

from cbir_node.imaging.volume import Grid, Volume

_DOWN_AND_RIGHT = {
    "sagittal": ((0, 0, -1), (0, 1, 0)),
    "coronal": ((0, 0, -1), (1, 0, 0)),
    "axial": ((0, 1, 0), (1, 0, 0)),
}
"""As viewers show each plane. They are in the order of the axes to which they are normal."""


def plane_of(grid: Grid) -> str:
    return list(_DOWN_AND_RIGHT)[int(np.abs(grid.index_to_patient_mm[:3, 0]).argmax())]


def view_of(grid: Grid, center_mm: ArrayLike, width_mm: float, pixels: int) -> Grid:
    """Make a square view in the plane of a grid's slices, however oblique, the right way up."""
    directions = grid.index_to_patient_mm[:3, :3] / grid.spacing_mm
    wanted = np.array(_DOWN_AND_RIGHT[plane_of(grid)])
    cosines = wanted @ directions[:, 1:]
    order = [0, 1] if abs(cosines[0, 0]) >= abs(cosines[0, 1]) else [1, 0]
    steps_mm = directions[:, 1:][:, order] * np.sign(cosines[[0, 1], order]) * width_mm / pixels
    matrix = np.eye(4)
    corner_mm = np.asarray(center_mm) - steps_mm.sum(axis=1) * (pixels - 1) / 2
    matrix[:3] = np.column_stack([directions[:, 0] * width_mm / pixels, steps_mm, corner_mm])
    return Grid((1, pixels, pixels), matrix)


def as_acquired(image: Volume, grid: Grid) -> Volume:
    """Swap an image's axes back, so that its first index counts the slices of the series with this grid."""
    directions = image.index_to_patient_mm[:3, :3] / image.grid.spacing_mm
    across = int(np.abs(grid.index_to_patient_mm[:3, 0] @ directions).argmax())
    order = [across, *(axis for axis in range(3) if axis != across)]
    return Volume(image.values.transpose(order), image.index_to_patient_mm[:, [*order, 3]])
