"""Where a lesion lies, in a form that is small enough to keep, and how far two lesions overlap."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbir_node.domain.finding import Finding, Outline, ball_radius_mm
from cbir_node.imaging.volume import Volume

EARNEST_OVERLAP = 0.4
"""Two outlines with at least this `overlap` can be of one lesion."""

_MOST_POINTS = 400
_SLACK_MM = 1.0
"""Allows for another reconstruction of the same scan."""
_NEAR_MM = 4.0


@dataclass(frozen=True, slots=True, eq=False)
class Footprint:
    center_mm: tuple[float, float, float]
    volume_ml: float | None = None
    points_mm: NDArray[np.float32] | None = None
    """(n, 3), spread evenly through the lesion. Without them it is taken for a ball."""
    space_uid: str = ""
    """The `Series.space_uid` in which it lies. Empty where that is unknown."""

    @classmethod
    def of_mask(cls, mask: Volume, space_uid: str = "") -> "Footprint":
        voxels_mm = mask.grid.to_patient(np.argwhere(mask.values))
        volume_ml = len(voxels_mm) * mask.grid.voxel_ml
        cells = np.floor(voxels_mm / _cell_mm(volume_ml, _MOST_POINTS))
        places = (cells - cells.min(axis=0)).astype(np.intp).T
        numbers = np.ravel_multi_index(tuple(places), places.max(axis=1) + 1)
        _, cell_of, counts = np.unique(numbers, return_inverse=True, return_counts=True)
        sums_mm = np.stack([np.bincount(cell_of.ravel(), axis) for axis in voxels_mm.T], axis=1)
        x, y, z = voxels_mm.mean(axis=0).tolist()
        return cls((x, y, z), volume_ml, (sums_mm / counts[:, None]).astype(np.float32), space_uid)

    @classmethod
    def of(cls, finding: Finding, outline: Outline | None) -> "Footprint":
        if outline and outline.mask.values.any():
            return cls.of_mask(outline.mask, outline.space_uid)
        return cls(finding.center_mm, finding.measurements.get("volume_ml"))

    @property
    def radius_mm(self) -> float:
        return ball_radius_mm(self.volume_ml or 0)

    def shares_space(self, other: "Footprint") -> bool:
        """Tell whether the two may be compared by their coordinates."""
        return len({self.space_uid, other.space_uid} - {""}) <= 1

    def share_within(self, other: "Footprint", slack_mm: float) -> float:
        """Give the share of this lesion that lies in the other, or within `slack_mm` of it."""
        if not self.shares_space(other):
            return 0.0
        points_mm = np.array([self.center_mm], np.float32) if self.points_mm is None else self.points_mm
        return float(other._reaches(points_mm, slack_mm).mean())

    def _reaches(self, points_mm: NDArray[np.float32], slack_mm: float) -> NDArray[np.bool_]:
        if self.points_mm is None:
            own_mm, reach_mm = np.array([self.center_mm], np.float32), self.radius_mm + slack_mm
        else:
            own_mm = self.points_mm
            reach_mm = 0.75 * _cell_mm(self.volume_ml or 0, min(len(own_mm), _MOST_POINTS)) + slack_mm
        low_mm, high_mm = own_mm.min(axis=0) - reach_mm, own_mm.max(axis=0) + reach_mm
        is_near: NDArray[np.bool_] = ((points_mm >= low_mm) & (points_mm <= high_mm)).all(axis=1)
        squares = sum(np.square(points_mm[is_near, axis, None] - own_mm[:, axis]) for axis in range(3))
        is_near[is_near] = np.min(squares, axis=1) <= reach_mm**2
        return is_near


def overlap(first: Footprint, second: Footprint) -> float:
    """Rate how well two lesions coincide: 1 if each fills the other, and near 0 for a speck on a mass.

    Where an outline is unknown, the centers and the sizes decide.
    """
    if not first.shares_space(second):
        return 0.0
    if first.points_mm is not None and second.points_mm is not None:
        return min(first.share_within(second, _SLACK_MM), second.share_within(first, _SLACK_MM))
    small_mm, large_mm = sorted((first.radius_mm, second.radius_mm))
    alike = 1.0
    if first.volume_ml is not None and second.volume_ml is not None:
        alike = min(1.0, ((small_mm + 2 * _SLACK_MM) / max(large_mm, _SLACK_MM)) ** 2)
        reach_mm = max(_NEAR_MM, 0.6 * small_mm)
    else:
        reach_mm = max(_NEAR_MM, 0.3 * large_mm)
    apart = math.dist(first.center_mm, second.center_mm) / reach_mm
    return alike * max(0.0, 1 - (1 - EARNEST_OVERLAP) * apart**2)


def _cell_mm(volume_ml: float, count: int) -> float:
    """Give the edge of a cube, `count` of which fill the volume."""
    return float(np.cbrt(1000 * volume_ml / count))
