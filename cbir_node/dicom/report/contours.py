"""A lesion's mask as outlines on the slices that the PACS holds."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from skimage import measure

from cbir_node.dicom.volumes.frames import Frame
from cbir_node.dicom.volumes.stacks import Stack
from cbir_node.imaging import masks
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume


def contours(mask: Volume, stack: Stack) -> Iterator[tuple[Frame, NDArray[np.float64]]]:
    """Yield a mask's outlines on the slices of a stack, each with its frame.

    An outline is a closed polyline of (n, 2) columns and rows. (0, 0) is the first pixel's top left corner.
    """
    if not mask.values.any():
        return
    mask = mask.cropped(masks.bounding_box(mask.values))
    corners_mm = mask.grid.corners_mm
    reach_mm = mask.grid.spacing_mm.max()
    normal = stack.frames[0].normal
    low_mm, high_mm = (corners_mm @ normal).min() - reach_mm, (corners_mm @ normal).max() + reach_mm
    for frame in stack.frames:
        if low_mm <= frame.position_mm @ normal <= high_mm:
            matrix = np.eye(4)
            matrix[:3] = np.column_stack([normal, *frame.steps_mm, frame.position_mm])
            plane = Volume(np.empty((1, *frame.shape), bool), matrix)
            pixels = plane.grid.to_index(corners_mm)[:, 1:]
            margin = reach_mm / plane.grid.spacing_mm[1:]
            top, left = np.maximum(np.floor(pixels.min(axis=0) - margin), 0).astype(int)
            bottom, right = np.maximum(np.ceil(pixels.max(axis=0) + margin) + 1, 0).astype(int)
            window = plane.cropped((slice(None), slice(top, bottom), slice(left, right))).grid
            for line in _outer_lines(mask, window):
                yield frame, line[:, ::-1] + (left + 0.5, top + 0.5)


def _outer_lines(mask: Volume, window: Grid) -> Iterator[NDArray[np.float64]]:
    if min(window.shape) > 0 and (inside := resample(mask, window).values).any():
        filled = masks.filled_in_slices(np.pad(inside, ((0, 0), (1, 1), (1, 1))))[0]
        for line in measure.find_contours(filled, 0.5, fully_connected="high"):
            down, right = np.diff(line, axis=0).T
            is_corner = down[:-1] * right[1:] != right[:-1] * down[1:]
            yield line[np.concatenate([[True], is_corner, [True]])] - 1
