"""A lesion's mask on the pixels of the slices that the PACS holds."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cbir_node.dicom.volumes.stacks import Stack
from cbir_node.imaging.masks import bounding_box
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume

Patch = tuple[tuple[slice, slice], NDArray[np.bool_]]
"""The rows and columns of a window of one slice, and the mask's pixels in it."""


def patches(mask: Volume, stack: Stack) -> Iterator[tuple[int, Patch]]:
    """Yield a mask's pixels on each slice that it meets, with the slice's place in the stack."""
    if not mask.values.any():
        return
    mask = mask.cropped(bounding_box(mask.values))
    reach_mm = mask.grid.spacing_mm.max()
    low_mm, high_mm = mask.grid.bounds_mm + np.array([[-reach_mm], [reach_mm]])
    for first, grid in _runs_of_frames(stack):
        slices, rows, columns = box = grid.box(low_mm, high_mm)
        window = Volume(np.broadcast_to(False, grid.shape), grid.index_to_patient_mm).cropped(box)
        if window.values.size:
            for place, pixels in enumerate(resample(mask, window.grid).values, first + int(slices.start)):
                if pixels.any():
                    yield place, ((rows, columns), pixels)


def _runs_of_frames(stack: Stack) -> list[tuple[int, Grid]]:
    """Give the first place and the grid of each run of frames that lie on one."""
    if stack.slices.is_regular:
        return [(0, stack.slices.grid)]
    return [(place, frame.grid()) for place, frame in enumerate(stack.frames)]
