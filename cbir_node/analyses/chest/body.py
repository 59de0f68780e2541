"""The whole length of a CT on a coarse grid, on which the PET is placed and the organs are found."""

from cbir_node.imaging import masks
from cbir_node.imaging.coarsening import coarsened
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.resampling import AIR_HU
from cbir_node.imaging.volume import Volume

STEP_MM = 4.0
IN_SLICE_MM = (1e3, STEP_MM, STEP_MM)
"""The spacing with which `masks` treats each slice by itself."""


def coarse_body(hu: Volume) -> Volume:
    return coarsened(hu, STEP_MM, outside=AIR_HU)


def opened(mask: Mask, radius_mm: float, more_mm: float = 0) -> Mask:
    """Open a mask in each slice: keep what a disc of this radius can reach, and `more_mm` beyond."""
    return masks.dilated(masks.eroded(mask, IN_SLICE_MM, radius_mm), IN_SLICE_MM, radius_mm + more_mm)
