"""The anatomy of a chest, as the nodule and the thorax analysis share it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbir_node.analyses.chest.coverage import Coverage, coverage_of
from cbir_node.analyses.chest.lobes import LOBES, find_lobes
from cbir_node.analyses.chest.lungs import (
    LEFT,
    RIGHT,
    ROOM_HU,
    STEP_MM,
    TISSUE_HU,
    Lungs,
    find_lungs,
    split_sides,
)
from cbir_node.analyses.chest.tissues import NETWORKS, Shares, tissue_shares
from cbir_node.imaging import masks
from cbir_node.imaging.cores import Once
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.runs import Pieces
from cbir_node.imaging.volume import Volume

_BONE_HU = 170.0
_SPUR_HU = 110.0
_SPUR_STEPS = 4
_DENT_MM = 18.0
"""A nodule on the pleura or in a hilum may be too small for the networks, so such dents are searched."""
_SMALLEST_PIECE_ML = 10.0
USUAL_APEX_TO_CARINA_MM, _USUAL_BASE_TO_CARINA_MM = 92.0, 165.0


class Part(IntEnum):
    OUTSIDE = 0
    WALL = 1
    """The soft tissue of the chest wall, the back, the shoulders and the neck."""
    BONE = 2
    LUNG = 3
    """Aerated lung, with the vessels and nodules that it encloses."""
    DENSE_LUNG = 4
    """Where lung should be, and tumor, collapse or fluid is."""
    AIRWAY = 5
    MEDIASTINUM = 6
    """With the heart and the hila."""
    ABDOMEN = 7
    """All beneath the diaphragm."""


@dataclass(frozen=True, eq=False)
class ChestAnatomy:
    """The anatomy of one chest. Every volume lies on the grid of `lungs.ct`."""

    lungs: Lungs
    sides: Volume
    """`RIGHT` or `LEFT` where lung should be, with or without air; else 0."""
    parts: Volume
    mass: Volume
    patchy: Volume
    """These two are the probabilities of their `Tissue`."""
    other: Volume
    """The probability of anything else that is dense: wall, mediastinum, abdomen or fluid."""
    _lobes: Once[Volume] = field(default_factory=Once, init=False)

    def mask(self, *parts: Part) -> Volume:
        return self.parts.with_values(masks.among(self.parts.values, *parts))

    def part_at(self, point_mm: ArrayLike) -> Part:
        return Part(int(_labels_at(self.parts, point_mm)[0]))

    def share_in(self, mask: Volume, *parts: Part) -> float:
        """Return the share of a mask, on any grid, that lies in these parts."""
        return float(np.isin(_labels_at(self.parts, masks.voxels_mm(mask)), parts).mean())

    @cached_property
    def search_region(self) -> Volume:
        """Where the center of a nodule may lie: the lungs' place and the pleura."""
        right, left = (masks.closed(self.sides.values == side, STEP_MM, _DENT_MM) for side in (RIGHT, LEFT))
        near = masks.dilated(right | left, STEP_MM, 1.5 * STEP_MM)
        near &= masks.dilated(right | left, STEP_MM, STEP_MM) | ~self.mask(Part.ABDOMEN).values
        return self.parts.with_values(near & ~self.mask(Part.BONE, Part.AIRWAY, Part.OUTSIDE).values)

    @cached_property
    def coverage(self) -> Coverage:
        return coverage_of(self.lungs)

    @property
    def lobes(self) -> Volume:
        """The keys of `LOBES` wherever `sides` is not 0."""
        return self._lobes.get(self._find_lobes)

    def _find_lobes(self) -> Volume:
        carina_mm = self.lungs.carina_mm
        if carina_mm is None or self.coverage.cuts_apex:
            low_mm, high_mm = self.sides.cropped(masks.bounding_box(self.sides.values > 0)).grid.bounds_mm
            carina_mm = low_mm + (high_mm - low_mm) * (0.5, 0.55, 1) - (0, 0, USUAL_APEX_TO_CARINA_MM)
            if self.coverage.cuts_apex:
                carina_mm[2] = max(carina_mm[2], low_mm[2] + _USUAL_BASE_TO_CARINA_MM)
        return find_lobes(self.lungs, self.sides, carina_mm)

    def lobe_at(self, point_mm: ArrayLike) -> str:
        """Name the lobe at a point, or the nearest one, such as "right upper"."""
        label = _labels_at(self.lobes, point_mm)[0]
        if not label:
            voxels = masks.voxels(self.lobes.values)
            distances = np.linalg.norm(voxels - self.lobes.grid.to_index(point_mm), axis=1)
            label = self.lobes.values[tuple(voxels[distances.argmin()])]
        return LOBES[int(label)]

    def lobe_of(self, mask: Volume) -> str:
        """Name the lobe that holds most of a mask on any grid, or the nearest one."""
        label, volume_ml = self._main_lobe(mask)
        return LOBES[label] if volume_ml else self.lobe_at(masks.voxels_mm(mask).mean(axis=0))

    def fills_lobe(self, mask: Volume) -> bool:
        """Tell whether a mask takes up most of a lobe. A CT cannot tell such a mass from a collapse."""
        label, volume_ml = self._main_lobe(mask)
        return bool(volume_ml > np.count_nonzero(self.lobes.values == label) * self.lobes.grid.voxel_ml / 2)

    def _main_lobe(self, mask: Volume) -> tuple[int, float]:
        """Return the lobe that holds most of a mask, and the milliliters that it holds."""
        counts = np.bincount(_labels_at(self.lobes, masks.voxels_mm(mask)), minlength=2)[1:]
        return int(counts.argmax()) + 1, float(counts.max() * mask.grid.voxel_ml)


def find_anatomy(ct: Volume, networks: Sequence[Path] = NETWORKS) -> ChestAnatomy | None:
    """Find the parts of the chest in a CT of any extent and orientation. None where no lung is in view."""
    lungs = find_lungs(ct)
    if lungs is None:
        return None
    shares = tissue_shares(lungs, networks)
    aerated, place = _lung_tissue(lungs, shares)
    if not aerated.any():
        return None
    sides = split_sides(place, _midline(shares.mediastinum))
    parts = _parts(lungs, shares, aerated, sides > 0)
    sides *= masks.among(parts, Part.LUNG, Part.DENSE_LUNG)
    on_grid = lungs.ct.with_values
    return ChestAnatomy(
        lungs=replace(lungs, sides=on_grid(sides * aerated), body=on_grid(parts > 0)),
        sides=on_grid(sides),
        parts=on_grid(parts),
        mass=on_grid(shares.mass),
        patchy=on_grid(shares.patchy),
        other=on_grid(shares.other),
    )


def _lung_tissue(lungs: Lungs, shares: Shares) -> tuple[Mask, Mask]:
    """Return the aerated lung, and where lung should be.

    The threshold of `find_lungs` has the sharp border. The networks take bowel gas from it, and add
    what is dense, and what a tumor has cut off from the rest.
    """
    aerated = (lungs.sides.values > 0) & ((shares.lung > 0.1) | (shares.abdomen < 0.5))
    beside_airways = masks.dilated(lungs.airways.values, STEP_MM, 1.5 * STEP_MM)
    scanned = lungs.body.values | (lungs.ct.values > ROOM_HU)
    pieces = Pieces(aerated | (shares.lung > 0.5) & scanned & ~beside_airways)
    has_air, sizes = pieces.sums(aerated) * lungs.ct.grid.voxel_ml > _SMALLEST_PIECE_ML, pieces.sizes
    place = pieces.painted((has_air & (sizes > sizes.max() / 20)) | (sizes > sizes.max() / 10))
    return place & (aerated | (lungs.ct.values < TISSUE_HU)), place


def _midline(mediastinum: NDArray[np.float32]) -> float:
    """Return the column of the mediastinum, which a cut field of view does not move as it does the body's."""
    across = mediastinum.sum(axis=1) + 1e-6
    areas = across.sum(axis=1)
    centers = across @ np.arange(across.shape[1]) / areas
    return float(np.median(centers[areas >= areas.max() / 8]))


def _parts(lungs: Lungs, shares: Shares, aerated: Mask, place: Mask) -> NDArray[np.uint8]:
    hu, body = lungs.ct.values, lungs.body.values
    wall, mediastinum, abdomen = shares.wall, shares.mediastinum, shares.abdomen
    parts = np.zeros(hu.shape, dtype=np.uint8)
    for part, where in (
        (Part.WALL, body),
        (Part.MEDIASTINUM, body & (mediastinum > wall)),
        (Part.ABDOMEN, body & (abdomen > wall) & (abdomen > mediastinum)),
        (Part.DENSE_LUNG, place & (body | (hu > TISSUE_HU))),
        (Part.LUNG, aerated),
        (Part.AIRWAY, lungs.airways.values),
    ):
        masks.paint(parts, where, part)
    blood_hu = np.percentile(hu[mediastinum >= 0.9 * mediastinum.max()], 95)
    not_blood = (mediastinum + abdomen < 0.6) | (hu > blood_hu + 50)
    masks.paint(parts, _bone(hu, masks.among(parts, Part.WALL) & (wall > 0.5), not_blood), Part.BONE)
    return parts


def _bone(hu: NDArray[np.float32], wall: Mask, not_blood: Mask) -> Mask:
    """Take what is dense in the wall, with its marrow, and with the spurs that reach into the lung."""
    bone = wall & (hu > _BONE_HU)
    spurs = not_blood & (hu > _SPUR_HU)
    for _ in range(_SPUR_STEPS):
        bone |= masks.dilated(bone, STEP_MM, STEP_MM) & spurs
    return bone | masks.closed(bone, STEP_MM, 2 * STEP_MM) & wall & (hu > 0)


def _labels_at(labels: Volume, points_mm: ArrayLike) -> NDArray[np.uint8]:
    """Look up the nearest voxel of each point, which gives 0 outside the grid."""
    indices = np.rint(labels.grid.to_index(np.reshape(points_mm, (-1, 3)))).astype(int)
    within = np.clip(indices, 0, np.array(labels.values.shape) - 1)
    # The coarse grid may end up to a voxel before the CT does.
    return np.asarray(labels.values[tuple(within.T)] * (np.abs(indices - within).max(axis=1) <= 1))
