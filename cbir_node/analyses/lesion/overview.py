"""One slice at a coarse scale, with the body's outline, from which the kind of images is judged."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from cbir_node.imaging.volume import Volume

Flat = NDArray[np.bool_]

_PIXEL_MM = 2.0
_SKIN_HU = -500.0
_MIDLINE_MM = 8.0


@dataclass(frozen=True, eq=False)
class Overview:
    """A slice whose rows run to the back or the head, and whose columns run to the left or the back."""

    values: NDArray[np.float32]
    spacing_mm: NDArray[np.float64]
    point: NDArray[np.float64]
    """The lesion's center, as a row and a column."""
    normal: int
    """0 for an axial slice, 1 for a coronal one and 2 for a sagittal one."""
    is_ct: bool

    @classmethod
    def through(cls, image: Volume, point_mm: ArrayLike, modality: str, normal: int) -> "Overview":
        """Cut an image through a point, across one of the axes that `Volume.canonical` gives it."""
        image = image.canonical()
        index = image.grid.to_index(point_mm)
        number = int(np.clip(np.rint(index[normal]), 0, image.values.shape[normal] - 1))
        plane = np.nan_to_num(np.moveaxis(image.values, normal, 0)[number].astype(np.float32))
        spacing_mm = np.delete(image.grid.spacing_mm, normal)
        factors = np.clip(np.rint(_PIXEL_MM / spacing_mm), 1, plane.shape).astype(int)
        rows, columns = plane.shape // factors
        blocks = plane[: rows * factors[0], : columns * factors[1]].reshape(
            rows, factors[0], columns, factors[1]
        )
        point = (np.delete(index, normal) + 0.5) / factors - 0.5
        return cls(blocks.mean(axis=(1, 3)), spacing_mm * factors, point, normal, modality == "CT")

    @property
    def pixel_mm2(self) -> float:
        return float(self.spacing_mm.prod())

    @cached_property
    def tissue(self) -> Flat:
        if self.is_ct:
            return self.values > _SKIN_HU
        bright = self.values[self.values >= min(self.values.mean(), self.values.max())]
        return np.asarray(self.values > 0.25 * bright.mean())

    @cached_property
    def bodies(self) -> list[Flat]:
        """The filled pieces of the patient, the largest first. The table is too thin to be one."""
        tissue = (
            self.tissue
            if self.is_ct
            else ndimage.binary_closing(np.pad(self.tissue, 2), iterations=2)[2:-2, 2:-2]
        )
        filled = ndimage.binary_fill_holes(
            ndimage.binary_opening(tissue, iterations=2) if self.is_ct else tissue
        )
        labels, _ = ndimage.label(filled)
        sizes = np.bincount(labels.ravel())[1:]
        return [
            labels == number + 1
            for number in np.argsort(-sizes, kind="stable")[:3]
            if sizes[number] > sizes.max() / 30
        ]

    @cached_property
    def extent_mm(self) -> NDArray[np.float64]:
        """The largest piece's size along the rows and along the columns."""
        return np.asarray((np.ptp(np.argwhere(self.bodies[0]), axis=0) + 1) * self.spacing_mm)

    @cached_property
    def from_point_mm(self) -> NDArray[np.float64]:
        rows, columns = (np.indices(self.values.shape) - self.point[:, None, None]) * self.spacing_mm[
            :, None, None
        ]
        return np.asarray(np.hypot(rows, columns))

    @cached_property
    def depth_mm(self) -> NDArray[np.float64]:
        """How deep each pixel lies in the largest piece. The image's edge counts as no skin."""
        if not self.bodies:
            return np.zeros(self.values.shape)
        return np.asarray(ndimage.distance_transform_edt(self.bodies[0], self.spacing_mm))

    @property
    def side(self) -> str:
        """Name the lesion's side of the body. Empty unless the slice shows both sides whole."""
        if self.normal == 2 or not self.bodies or self.bodies[0][:, [0, -1]].any():
            return ""
        left_mm = (self.point[1] - np.nonzero(self.bodies[0])[1].mean()) * self.spacing_mm[1]
        return "" if abs(left_mm) < _MIDLINE_MM else "left" if left_mm > 0 else "right"
