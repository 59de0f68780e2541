"""A lesion's mask on the pixels of the slices that the PACS holds."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cbir_node.dicom.volumes.stacks import Stack
from cbir_node.imaging.masks import bounding_box
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Volume

Patch = tuple[tuple[slice, slice], NDArray[np.bool_]]
"""The rows and columns of a window of one slice, and the mask's pixels in it."""


def patches(mask: Volume, stack: Stack) -> Iterator[tuple[int, Patch]]:
    """Yield a mask's pixels on each slice that it meets, with the slice's place in the stack."""
    if not mask.values.any():
        return
    mask = mask.cropped(bounding_box(mask.values))
    corners_mm, reach_mm = mask.grid.corners_mm, mask.grid.spacing_mm.max()
    normal = stack.frames[0].normal
    low_mm, high_mm = (corners_mm @ normal).min() - reach_mm, (corners_mm @ normal).max() + reach_mm
    for place, frame in enumerate(stack.frames):
        if low_mm <= frame.position_mm @ normal <= high_mm:
            matrix = np.eye(4)
            matrix[:3] = np.column_stack([normal, *frame.steps_mm, frame.position_mm])
            plane = Volume(np.broadcast_to(False, (1, *frame.shape)), matrix)
            _, rows, columns = plane.grid.box(
                corners_mm.min(axis=0) - reach_mm, corners_mm.max(axis=0) + reach_mm
            )
            window = plane.cropped((slice(None), rows, columns))
            if window.values.size and (pixels := resample(mask, window.grid).values[0]).any():
                yield place, ((rows, columns), pixels)
