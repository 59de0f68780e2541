"""A lesion's mask as outlines on the slices that the PACS holds."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from skimage import measure

from cbir_node.dicom.report.patches import patches
from cbir_node.dicom.volumes.frames import Frame
from cbir_node.dicom.volumes.stacks import Stack
from cbir_node.imaging import masks
from cbir_node.imaging.volume import Volume


def contours(mask: Volume, stack: Stack) -> Iterator[tuple[Frame, NDArray[np.float64]]]:
    """Yield a mask's outlines on the slices of a stack, each with its frame.

    An outline is a closed polyline of (n, 2) columns and rows. (0, 0) is the first pixel's top left corner.
    """
    for place, ((rows, columns), pixels) in patches(mask, stack):
        filled = masks.filled_in_slices(np.pad(pixels, 1)[None])[0]
        for line in measure.find_contours(filled, 0.5, fully_connected="high"):
            down, right = np.diff(line, axis=0).T
            is_corner = down[:-1] * right[1:] != right[:-1] * down[1:]
            corners = line[np.concatenate([[True], is_corner, [True]])] - 1
            yield stack.frames[place], corners[:, ::-1] + (columns.start + 0.5, rows.start + 0.5)
