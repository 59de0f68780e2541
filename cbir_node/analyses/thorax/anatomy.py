"""What reading a PET adds to the anatomy: the heart, the inlet and the hila. No rule prefers a side."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.chest.anatomy import USUAL_APEX_TO_CARINA_MM, ChestAnatomy, Part
from cbir_node.analyses.chest.lungs import LEFT, RIGHT, STEP_MM, Lungs
from cbir_node.imaging import masks
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.volume import Box, Volume

Point = NDArray[np.float64]

_INLET_MM = 42.0
"""How far above the apices the thoracic inlet is searched. The larynx lies higher."""
_HILUM_MM = np.array([44.0, 2.0, -20.0])
"""Outward, backward and upward from the carina."""


class Zone(IntEnum):
    WALL = 0
    """The chest wall, the spine, and all that lies outside them."""
    LUNG = 1
    DENT = 2
    """Solid, but where lung should be."""
    MEDIASTINUM = 3
    HEART = 4
    ABDOMEN = 5
    INLET = 6


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The zones and landmarks of a thorax.

    Arrays lie on the grid of `ct`: axial, with cubic voxels of `STEP_MM`.
    """

    chest: ChestAnatomy
    box: Box
    """The part of the chest's grid that holds the thorax."""
    ct: Volume
    zones: NDArray[np.uint8]
    sides: NDArray[np.uint8]
    """`RIGHT` or `LEFT` where lung should be."""
    cavity: Mask
    """What the chest wall encloses, with any collapsed lobe."""
    carina_mm: Point
    apex_mm: float
    bounds_mm: NDArray[np.float64]
    """Of the lungs, (2, 3)."""
    airway_mm: NDArray[np.float64]
    """The (x, y) of the trachea in each slice, and of the carina beneath it."""

    def from_airway(self, point_mm: Point) -> Point:
        """Return a point's offset from the airway in its slice, and its height above the carina."""
        return np.asarray(point_mm - np.append(self.airway_mm[self.slice_of(point_mm)], self.carina_mm[2]))

    @cached_property
    def heart_side(self) -> float:
        """The sign of x on the side to which the heart points.

        Its lower half decides: the upper lies near the midline, and a collapsed lobe may pull it across.
        """
        heart = masks.voxels(masks.among(self.zones, Zone.HEART))
        if not len(heart):
            return 1.0
        lower = heart[heart[:, 0] <= np.median(heart[:, 0])]
        return float(np.sign(self.ct.grid.to_patient(lower.mean(axis=0))[0] - self.bounds_mm[:, 0].mean()))

    def slice_of(self, point_mm: Point) -> int:
        return min(
            max(round(float(point_mm[2] - self.ct.index_to_patient_mm[2, 3]) / STEP_MM), 0),
            len(self.zones) - 1,
        )

    def hilum_mm(self, outward: float) -> Point:
        """Estimate where one side's hilum lies. `outward` is the sign of x on that side."""
        middle_mm = np.clip(self.bounds_mm[:, 0].mean(), self.carina_mm[0] - 16, self.carina_mm[0] + 16)
        center_mm = np.array([(self.carina_mm[0] + middle_mm) / 2, *self.carina_mm[1:]])
        return np.asarray(center_mm + _HILUM_MM * (outward, 1, 1))


def survey(chest: ChestAnatomy) -> Anatomy:
    lungs = chest.lungs
    bounds_mm = chest.sides.cropped(masks.bounding_box(chest.sides.values > 0)).grid.bounds_mm
    carina_mm = _usual_carina(lungs) if lungs.carina_mm is None else lungs.carina_mm
    half_width_mm = np.abs(bounds_mm[:, 0] - carina_mm[0]).max() + 18
    box = lungs.ct.grid.box(
        (carina_mm[0] - half_width_mm, *(bounds_mm[0, 1:] - (21, 9))),
        (carina_mm[0] + half_width_mm, *(bounds_mm[1, 1:] + (21, _INLET_MM + 15))),
    )
    ct, sides = lungs.ct.cropped(box), chest.sides.values[box]
    anatomy = Anatomy(
        chest=chest,
        box=box,
        ct=ct.with_values(np.ascontiguousarray(ct.values)),
        zones=np.zeros_like(sides),
        sides=sides,
        cavity=_cavity(sides > 0, float(ct.grid.to_index(carina_mm)[2])),
        carina_mm=carina_mm,
        apex_mm=float(bounds_mm[1, 2]),
        bounds_mm=bounds_mm,
        airway_mm=_airway(lungs.airways.values[box], carina_mm, *ct.grid.axes_mm()),
    )
    _draw_zones(anatomy, chest.parts.values[box])
    return anatomy


def _cavity(lungs: Mask, midline: float) -> Mask:
    """Take the hull of the lungs and of their mirror image, which stands in for a lung that has shrunk."""
    columns = np.round(2 * midline - np.arange(lungs.shape[2])).astype(int)
    mirrored = lungs[..., np.clip(columns, 0, lungs.shape[2] - 1)]
    return masks.convex_hull(lungs | masks.eroded(mirrored, STEP_MM, 9))


def _draw_zones(anatomy: Anatomy, parts: NDArray[np.uint8]) -> None:
    x, y, z = anatomy.ct.grid.axes_mm()
    across, behind = x - anatomy.airway_mm[:, :1, None], y - anatomy.airway_mm[:, 1:, None]
    height = z - anatomy.carina_mm[2]
    beyond_lung = np.logical_or.accumulate(anatomy.sides == LEFT, axis=2)
    beyond_lung |= np.logical_or.accumulate((anatomy.sides == RIGHT)[..., ::-1], axis=2)[..., ::-1]
    in_neck = (np.abs(across) < 75) & (np.abs(behind) < 36) & ~beyond_lung
    medial = masks.among(parts, Part.MEDIASTINUM, Part.AIRWAY) & (z < anatomy.apex_mm - 9)
    for zone, where in (
        (Zone.INLET, in_neck & (z > anatomy.apex_mm - 36) & (z < anatomy.apex_mm + _INLET_MM)),
        (Zone.MEDIASTINUM, medial),
        (Zone.HEART, medial & ((height < -36) & (behind < -6) | (height < -20) & (behind < -28))),
        (Zone.ABDOMEN, masks.among(parts, Part.ABDOMEN)),
        (Zone.DENT, masks.among(parts, Part.DENSE_LUNG)),
        (Zone.LUNG, masks.among(parts, Part.LUNG)),
    ):
        masks.paint(anatomy.zones, where, zone)


def _usual_carina(lungs: Lungs) -> Point:
    """Estimate where the carina usually lies, for a trachea that a tube or a tumor fills."""
    height_mm = lungs.bounds_mm[1, 2] - USUAL_APEX_TO_CARINA_MM
    grid = lungs.ct.grid
    level = max(
        round(grid.to_index((0, 0, height_mm))[0]), masks.bounding_box(lungs.sides.values > 0)[0].start
    )
    rows = np.nonzero(lungs.sides.values[level:])[1]
    columns = np.nonzero(lungs.body.values[level])[1]
    return grid.to_patient((level, np.median(rows), columns.mean()))


def _airway(airways: Mask, carina_mm: Point, x: Point, y: Point, z: Point) -> NDArray[np.float64]:
    counts = masks.areas(airways)
    seen = np.flatnonzero((counts > 0) & (z.ravel() > carina_mm[2] + 9))
    heights = np.append(carina_mm[2], z.ravel()[seen])
    return np.column_stack(
        [
            np.interp(
                z.ravel(), heights, np.append(start, (airways[seen] * axis).sum(axis=(1, 2)) / counts[seen])
            )
            for start, axis in zip(carina_mm[:2], (x, y), strict=True)
        ]
    )
