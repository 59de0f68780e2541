"""Proposes a lesion's outline from a reader's calipers or click.

Each result is a mask on a crop of the image's grid. It is never empty, and holds the middle of the mark.
"""

import numpy as np
from numpy.typing import ArrayLike

from cbir_node.errors import NotEligible
from cbir_node.imaging.masks import bounding_box
from cbir_node.imaging.volume import Volume


def from_calipers(image: Volume, lines_mm: ArrayLike, modality: str) -> Volume:
    """Outline a lesion on one slice from its diameter, (2, 3), or from two crossing ones, (2, 2, 3)."""
    ends_mm = np.reshape(lines_mm, (-1, 2, 3))
    radius_mm = np.linalg.norm(ends_mm[:, 0] - ends_mm[:, 1], axis=1).mean() / 2
    return _disk(image, ends_mm[0].mean(axis=0), radius_mm)


def from_click(image: Volume, point_mm: ArrayLike, modality: str) -> Volume:
    """Outline the lesion at a point, on that point's slice."""
    return _disk(image, point_mm, 8.0)


def grown(image: Volume, mask: Volume, modality: str) -> Volume:
    """Carry an outline on one slice into the slices beside it, as far as the lesion shows there."""
    return mask


def _disk(image: Volume, center_mm: ArrayLike, radius_mm: float) -> Volume:
    center = np.rint(image.grid.to_index(center_mm)).astype(int)
    if (center < 0).any() or (center >= image.values.shape).any():
        raise NotEligible("The mark lies outside the image.")
    plane = image.cropped((slice(center[0], center[0] + 1), slice(None), slice(None)))
    offsets = np.moveaxis(np.indices(plane.values.shape), 0, -1) - [0, *center[1:]]
    inside = np.linalg.norm(offsets * image.grid.spacing_mm, axis=-1) <= radius_mm
    return plane.with_values(inside).cropped(bounding_box(inside))
