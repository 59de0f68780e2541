"""The one slice by which a lesion is described, turned as a reader sees it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbir_node.errors import NotEligible
from cbir_node.imaging.volume import Volume

Floats = NDArray[np.float32]


@dataclass(frozen=True, slots=True, eq=False)
class Section:
    """A whole slice and a lesion's pixels in it. The head or the front is at the top."""

    values: Floats
    inside: NDArray[np.bool_]
    spacing_mm: NDArray[np.float64]
    """Between rows, and between columns."""


def widest_slice(image: Volume, mask: Volume) -> tuple[Volume, Volume]:
    """Cut out the whole slice in which a lesion is largest, and give it with the lesion's pixels there.

    The mask may be any crop of the image's grid. Describing the result equals describing the input.
    """
    index = np.argwhere(mask.values) + np.rint(image.grid.to_index(mask.grid.to_patient([0, 0, 0]))).astype(
        int
    )
    index = index[((index >= 0) & (index < image.values.shape)).all(axis=1)]
    if not len(index):
        raise NotEligible("The outline holds no pixel of the image. Draw it again.")
    areas = np.bincount(index[:, 0])
    widest = np.flatnonzero(areas == areas.max())
    number = int(widest[len(widest) // 2])
    plane = image.cropped((slice(number, number + 1), slice(None), slice(None)))
    inside = np.zeros(plane.values.shape, bool)
    inside[0][tuple(index[index[:, 0] == number, 1:].T)] = True
    return plane, plane.with_values(inside)


def section_of(image: Volume, mask: Volume) -> Section:
    """Take a lesion's widest slice, and turn it the way that a viewer shows its plane."""
    plane, inside = (volume.canonical() for volume in widest_slice(image, mask))
    normal = plane.values.shape.index(1)
    rows = slice(None, None, -1 if normal else 1)
    return Section(
        plane.values.squeeze(normal)[rows].astype(np.float32),
        inside.values.squeeze(normal)[rows],
        np.delete(plane.grid.spacing_mm, normal),
    )
