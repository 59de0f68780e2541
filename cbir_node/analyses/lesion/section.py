"""The one slice by which a lesion is described, on a gray scale that serves CT and MR."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbir_node.errors import NotEligible
from cbir_node.imaging.masks import voxels
from cbir_node.imaging.volume import Volume

Floats = NDArray[np.float32]
Pair = NDArray[np.float64]
"""Down the rows, and along them."""

_GRAY_OF_HU = (-1000, -100, 0, 100, 200, 500, 1500), (0, 0.7, 0.85, 1.3, 1.55, 1.8, 2.1)
"""Steepest in soft tissue, where lesions differ from their organ by a few tens of HU."""
_AIR_HU, _SKIN_HU = -1000, -400
OVERVIEW_MM = 4.0


class Section:
    """One whole slice, on a gray scale that is the same for CT and MR: air is 0 and soft tissue about 1.

    Positions are in millimeters from the first pixel's center.
    """

    def __init__(self, values: NDArray[Any], spacing_mm: Pair, modality: str) -> None:
        self.values, self.spacing_mm, self._is_ct = values, spacing_mm, modality == "CT"
        self.extent_mm = (np.array(values.shape) - 1) * spacing_mm

    @cached_property
    def tissue(self) -> NDArray[np.bool_]:
        """Where the slice is not air, in pixels of `OVERVIEW_MM` around its center."""
        if self._is_ct:
            return self._overview > _SKIN_HU
        signal = np.abs(self._overview)
        return np.asarray(signal > 0.35 * signal[signal >= min(signal.mean(), signal.max())].mean())

    @cached_property
    def _level(self) -> float:
        """The usual signal of an MR's tissue."""
        return float(np.median(np.abs(self._overview[self.tissue]))) if self.tissue.any() else 1.0

    @cached_property
    def _overview(self) -> Floats:
        shape = (self.extent_mm // OVERVIEW_MM).astype(int) + 1
        return self.resampled(self.values, self.extent_mm / 2, OVERVIEW_MM, shape)

    def beside(self, values: NDArray[Any]) -> "Section":
        """Make the section of another slice of the series, on this one's gray scale."""
        other = Section(values, self.spacing_mm, "CT" if self._is_ct else "MR")
        other._level = 1.0 if self._is_ct else self._level
        return other

    def window(self, center_mm: Pair, step_mm: ArrayLike, shape: ArrayLike) -> Floats:
        """Sample the gray values on a grid around a point. Past the slice, its edge is repeated."""
        values = self.resampled(self.values, center_mm, step_mm, shape)
        if self._is_ct:
            return np.asarray(np.interp(values, *_GRAY_OF_HU), np.float32)
        return np.asarray(np.sign(values) * np.log2(1 + np.abs(values) / self._level), np.float32)

    def resampled(
        self, pixels: NDArray[Any], center_mm: Pair, step_mm: ArrayLike, shape: ArrayLike
    ) -> Floats:
        """Resample any array of the slice's shape, as `window` does."""
        centers, steps = center_mm / self.spacing_mm, np.asarray(step_mm) / self.spacing_mm
        (rows, down), (columns, along) = map(
            sampling, centers, steps, np.broadcast_to(shape, 2), pixels.shape
        )
        needed = pixels[rows, columns].astype(np.float32)
        # Scanners pad a CT with values far below air.
        needed = np.fmax(needed, _AIR_HU) if self._is_ct else np.where(np.isfinite(needed), needed, 0)
        return np.asarray(down @ needed @ along.T)


def sampling(center: float, step: float, count: int, length: int) -> tuple[slice, Floats]:
    """Make the weights that interpolate, or average, evenly spaced samples from the range that they need."""
    places = np.clip(center + (np.arange(count) - (count - 1) / 2) * step, 0, length - 1)
    reach = max(step, 1)
    first, last = max(int(places[0] - reach), 0), min(int(places[-1] + reach) + 1, length)
    gaps = places.astype(np.float32)[:, None] - np.arange(first, last, dtype=np.float32)
    weights = np.maximum(np.float32(reach) - np.abs(gaps), 0)
    return slice(first, last), weights / weights.sum(axis=1, keepdims=True)


def voxels_in(image: Volume, mask: Volume) -> NDArray[np.intp]:
    """List the image's indices, (n, 3), of a mask on a crop of its grid. Some may lie beyond the image."""
    start = np.rint(image.grid.to_index(mask.grid.to_patient([0, 0, 0]))).astype(np.intp)
    return voxels(mask.values) + start


def widest_slice(image: Volume, mask: Volume) -> tuple[Volume, Volume]:
    """Cut out the whole slice in which a lesion is largest, and give it with the lesion's pixels there.

    The mask may be any crop of the image's grid. Describing the result equals describing the input.
    """
    index = voxels_in(image, mask)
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


def section_of(image: Volume, mask: Volume, modality: str) -> tuple[Section, NDArray[np.bool_]]:
    """Take a lesion's widest slice and its pixels there, with the head or the front at the top."""
    plane, inside = (volume.canonical() for volume in widest_slice(image, mask))
    normal = plane.values.shape.index(1)
    rows = slice(None, None, -1 if normal else 1)
    section = Section(plane.values.squeeze(normal)[rows], np.delete(plane.grid.spacing_mm, normal), modality)
    return section, inside.values.squeeze(normal)[rows]
