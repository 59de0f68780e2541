"""Voxels together with their place in the patient."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Box = tuple[slice, slice, slice]

_CORNERS = np.array(list(product((0, 1), repeat=3)))


@dataclass(frozen=True, slots=True, eq=False)
class Grid:
    """A lattice of voxel centers, indexed (slice, row, column), in patient (LPS) space.

    `index_to_patient_mm` is 4 x 4 and takes (slice, row, column, 1) to (x, y, z, 1).
    """

    shape: tuple[int, int, int]
    index_to_patient_mm: NDArray[np.float64]

    @classmethod
    def axial(cls, shape: tuple[int, int, int], spacing_mm: ArrayLike, origin_mm: ArrayLike) -> "Grid":
        """Make a grid whose indices run toward the head, the back and the left.

        Spacing is (z, y, x); origin is (x, y, z).
        """
        matrix = np.eye(4)
        matrix[:3, :3] = np.diag(np.broadcast_to(np.asarray(spacing_mm, dtype=float), 3))[::-1]
        matrix[:3, 3] = origin_mm
        return cls(shape, matrix)

    @classmethod
    def covering(cls, low_mm: ArrayLike, high_mm: ArrayLike, spacing_mm: ArrayLike) -> "Grid":
        """Make the axial grid that starts at one (x, y, z) corner and reaches the other.

        Spacing is (z, y, x).
        """
        extent_mm = (np.asarray(high_mm, dtype=float) - np.asarray(low_mm, dtype=float))[::-1]
        slices, rows, columns = np.ceil(extent_mm / np.asarray(spacing_mm) - 1e-6).astype(int) + 1
        return cls.axial((int(slices), int(rows), int(columns)), spacing_mm, low_mm)

    @property
    def spacing_mm(self) -> NDArray[np.float64]:
        """The step along each index."""
        return np.asarray(np.sqrt(np.square(self.index_to_patient_mm[:3, :3]).sum(axis=0)))

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.index_to_patient_mm[:3, :3]))) / 1000

    @property
    def corners_mm(self) -> NDArray[np.float64]:
        """The centers of the eight corner voxels, as (8, 3)."""
        return self.to_patient(_CORNERS * np.subtract(self.shape, 1))

    @property
    def bounds_mm(self) -> NDArray[np.float64]:
        """The lowest and the highest (x, y, z) of any voxel center, as (2, 3)."""
        corners = self.corners_mm
        return np.stack([corners.min(axis=0), corners.max(axis=0)])

    def axes_mm(self) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
        """Return the x, y and z of an axial grid's voxels, shaped to broadcast against one another."""
        z, y, x = (
            np.arange(size) * step + start
            for size, step, start in zip(self.shape, self.spacing_mm, self.bounds_mm[0, ::-1], strict=True)
        )
        return x[None, None], y[None, :, None], z[:, None, None]

    def to_patient(self, indices: ArrayLike) -> NDArray[np.float64]:
        """Convert (..., 3) indices to (..., 3) millimeters."""
        return transform_points(self.index_to_patient_mm, indices)

    def to_index(self, points_mm: ArrayLike) -> NDArray[np.float64]:
        """Convert (..., 3) millimeters to (..., 3) fractional indices."""
        return transform_points(np.linalg.inv(self.index_to_patient_mm), points_mm)

    def holds(self, point_mm: ArrayLike) -> bool:
        """Tell whether a point lies in one of the voxels."""
        index = self.to_index(point_mm)
        return bool(((index >= -0.5) & (index <= np.array(self.shape) - 0.5)).all())

    def box(self, low_mm: ArrayLike, high_mm: ArrayLike) -> Box:
        """Find the index ranges that hold a box in patient space, clipped to the grid."""
        corners = self.to_index(np.where(_CORNERS, high_mm, low_mm))
        start = np.floor(corners.min(axis=0) + 1e-6).clip(0, self.shape).astype(int)
        stop = (np.ceil(corners.max(axis=0) - 1e-6) + 1).clip(0, self.shape).astype(int)
        return slice(start[0], stop[0]), slice(start[1], stop[1]), slice(start[2], stop[2])


@dataclass(frozen=True, slots=True, eq=False)
class Volume:
    """Values on a `Grid`: float32 for images, bool for masks and integers for labels."""

    values: NDArray[Any]
    index_to_patient_mm: NDArray[np.float64]

    @property
    def grid(self) -> Grid:
        slices, rows, columns = self.values.shape
        return Grid((slices, rows, columns), self.index_to_patient_mm)

    def with_values(self, values: NDArray[Any]) -> "Volume":
        return Volume(values, self.index_to_patient_mm)

    def moved(self, transform_mm: NDArray[np.float64]) -> "Volume":
        """Move the voxels through patient space by a 4 x 4 transform. Their values stay the same."""
        return Volume(self.values, transform_mm @ self.index_to_patient_mm)

    def cropped(self, box: Box) -> "Volume":
        """Return a view of index ranges, which may have steps.

        Each voxel stays where it is in the patient.
        """
        shift = np.eye(4)
        for axis, (span, size) in enumerate(zip(box, self.values.shape, strict=True)):
            shift[axis, 3], _, shift[axis, axis] = span.indices(size)
        return Volume(self.values[box], self.index_to_patient_mm @ shift)

    def canonical(self) -> "Volume":
        """Return a view whose axes are swapped and flipped to run as nearly as possible like `Grid.axial`."""
        directions = (self.index_to_patient_mm[:3, :3] / self.grid.spacing_mm)[::-1]
        order = max(
            ([0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]),
            key=lambda axes: float(np.abs(directions[:, axes].diagonal()).sum()),
        )
        swapped = Volume(self.values.transpose(order), self.index_to_patient_mm[:, [*order, 3]])
        z, y, x = (slice(None, None, 1 if cosine > 0 else -1) for cosine in directions[:, order].diagonal())
        return swapped.cropped((z, y, x))


def transform_points(matrix: NDArray[np.floating[Any]], points: ArrayLike) -> NDArray[np.float64]:
    """Apply a 4 x 4 affine to (..., 3) points."""
    return np.asarray(np.asarray(points, dtype=float) @ matrix[:3, :3].T + matrix[:3, 3], dtype=np.float64)
