"""The body beyond the chest, as far as it takes to name a hot spot: spine, liver, kidneys, wall and arms."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cbir_node.analyses.chest.anatomy import Part
from cbir_node.analyses.chest.body import IN_SLICE_MM, STEP_MM, opened
from cbir_node.analyses.thorax.anatomy import Point, Zone
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.imaging import masks
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import gaussian
from cbir_node.imaging.volume import Volume

_SMOOTHING_MM = 2.0
_THICKEST_ARM_MM = 110.0
_WALL_MM = 16.0
"""The muscle of the belly's wall, beneath the fat."""
_ORGAN_HU = -15.0, 220.0
"""From a fatty liver to one full of contrast."""
_LIVER_DEPTH_MM, _LIVER_HEIGHT_MM = 16.0, 130.0
"""The second is how far it reaches above and below the lowest point of the lungs."""
_LEFT_LOBE_MM = 48.0
"""How far the liver may reach beyond its deep part."""
_LEAST_LIVER_ML = 14.0
"""The volume of the 3 cm ball that PERCIST asks for."""
_LIVER_PER_BLOOD = 1.3
_DEEPEST_ARCH_MM = 100.0
_VERTEBRA_MM = 16.0
"""The radius of a vertebral body."""


@dataclass(frozen=True, slots=True, eq=False)
class Trunk:
    """The body beyond the chest, with its zones and organs.

    Arrays lie on the grid of `ct`: axial, with cubic voxels of `STEP_MM`, wherever the PET reaches too.
    """

    ct: Volume
    suv: NDArray[np.float32]
    """Lightly smoothed."""
    zones: NDArray[np.uint8]
    """The chest's `Zone`, with `ABDOMEN` carried on to the end of the scan."""
    body: Mask
    arms: Mask
    liver: Mask
    spine_mm: NDArray[np.float64]
    """The (x, y) of the vertebral body in each slice."""
    kidneys_mm: tuple[Point, ...]
    """The center of each kidney that excretes."""
    liver_suv: float | None
    """The median deep in the liver. None where too little of it is in view."""
    reference_suv: float
    """That of the liver, and at least what it would usually be with this blood pool."""

    def from_spine(self, voxel: NDArray[np.intp]) -> Point:
        """Measure how far a voxel lies to the left of the vertebral body in its slice, and behind it."""
        return np.asarray(self.ct.grid.to_patient(voxel)[:2] - self.spine_mm[voxel[0]])


def survey_trunk(scene: Scene, coarse: Volume) -> Trunk:
    """Find the organs in the `coarse_body` on which the scene's PET lies."""
    ct = coarse.cropped(coarse.grid.box(*scene.pet.grid.bounds_mm))
    ct = ct.cropped(masks.bounding_box(masks.eroded(ct.values > -400, IN_SLICE_MM, STEP_MM), 3))
    ct = ct.with_values(np.ascontiguousarray(ct.values))
    suv = gaussian(np.maximum(resample(scene.pet, ct.grid).values, 0), _SMOOTHING_MM / STEP_MM)
    zones = resample(scene.anatomy.ct.with_values(scene.anatomy.zones), ct.grid).values
    tissue = (ct.values > -400) | masks.among(zones, Zone.LUNG)
    body = masks.filled_in_slices(opened(tissue, 2 * STEP_MM, STEP_MM) & tissue)  # without the couch
    torso = opened(np.pad(body, ((0, 0), (1, 1), (1, 1))), _THICKEST_ARM_MM / 2, 12)[:, 1:-1, 1:-1]
    spine_mm = _spine(ct, body, scene.anatomy.bounds_mm[:, 0].mean())
    x, y, z = ct.grid.axes_mm()
    across, behind = x - spine_mm[:, :1, None], y - spine_mm[:, 1:, None]

    base_mm = scene.anatomy.bounds_mm[0, 2]
    lower = slice(0, int(np.count_nonzero(z < scene.anatomy.carina_mm[2])))
    inside = np.zeros_like(body)
    inside[lower] = _inside_wall(
        (ct.values[lower] > -25) | masks.among(zones[lower], Zone.LUNG), torso[lower]
    )
    inside &= (behind < 25) | (np.abs(across) > 35)
    beneath = (z < base_mm) & masks.among(zones, Zone.WALL, Zone.ABDOMEN)
    masks.paint(zones, beneath & inside, Zone.ABDOMEN)
    masks.paint(zones, beneath & ~inside, Zone.WALL)

    zones[resample(scene.anatomy.chest.mask(Part.BONE), ct.grid).values] = Zone.WALL

    is_high = np.abs(z - base_mm) < _LIVER_HEIGHT_MM
    liver, liver_suv = _liver(
        ct, suv, masks.among(zones, Zone.ABDOMEN) & is_high & (across * scene.anatomy.heart_side < 50)
    )
    reference_suv = max(liver_suv or 0, _LIVER_PER_BLOOD * scene.blood_suv)
    beside_spine = (np.abs(np.abs(across) - 66) < 30) & (behind > -35) & (behind < 50)
    renal = beside_spine & masks.among(zones, Zone.ABDOMEN) & (np.abs(z - base_mm + 60) < 110)
    urine = np.clip(suv / np.float32(reference_suv) - 1.2, 0, 1.5) * renal
    shoulders_mm = np.where(
        z > scene.anatomy.apex_mm + 30, 100, np.ptp(scene.anatomy.bounds_mm[:, 0]) / 2 + 60
    )
    return Trunk(
        ct=ct,
        suv=suv,
        zones=zones,
        body=body,
        arms=body & (torso & (np.abs(across) > shoulders_mm) | ~torso & (np.abs(across) > 75)),
        liver=liver,
        spine_mm=spine_mm,
        kidneys_mm=_kidneys(ct, [urine * (across < 0), urine * (across > 0)]),
        liver_suv=liver_suv,
        reference_suv=reference_suv,
    )


def _inside_wall(firm: Mask, torso: Mask) -> Mask:
    """Find what the muscles of the body's wall enclose."""
    muscle = masks.dilated(firm & masks.eroded(torso, IN_SLICE_MM, 16), IN_SLICE_MM, 12)
    return masks.eroded(masks.filled_in_slices(muscle), IN_SLICE_MM, 12 + _WALL_MM)


def _spine(ct: Volume, body: Mask, midline_mm: float) -> NDArray[np.float64]:
    """Find the vertebral body's (x, y) in each slice.

    It is the front of the densest column near the midline of the back.
    """
    x, y, _ = (axis.ravel() for axis in ct.grid.axes_mm())
    near = np.abs(x - midline_mm) < 45
    bone = gaussian(np.clip(ct.values[..., near], 80, 200) - 80, np.array([14, 4, 12]) / STEP_MM)
    rows = np.asarray(body[..., near].any(axis=2))
    from_back_mm = rows[:, ::-1].cumsum(axis=1)[:, ::-1] * STEP_MM
    # Further forward, contrast in the heart, the aorta or the bowel is as dense.
    broad = gaussian(bone * (from_back_mm < _DEEPEST_ARCH_MM)[..., None], np.array([0, 14, 0]) / STEP_MM)
    centers = []
    for plane, summit in zip(bone, broad.reshape(len(bone), -1).argmax(axis=1), strict=True):
        row, column = np.unravel_index(summit, plane.shape)
        ahead = plane[max(row - round(48 / STEP_MM), 0) : row + 1, column]
        front = row + 1 - len(ahead) + np.argmax(ahead >= 0.45 * ahead.max())
        centers.append((x[near][column], y[front] + _VERTEBRA_MM))
    return np.asarray(ndimage.median_filter(np.array(centers), (11, 1), mode="nearest"))


def _liver(ct: Volume, suv: NDArray[np.float32], where: Mask) -> tuple[Mask, float | None]:
    """Find the liver as the largest solid organ, and the median SUV in its depth."""
    liver = np.zeros_like(where)
    if not where.any():
        return liver, None
    box = masks.bounding_box(where, 2)
    hu = ct.values[box]
    solid = where[box] & (hu > _ORGAN_HU[0]) & (hu < _ORGAN_HU[1])
    solid = masks.closed(solid, STEP_MM, STEP_MM)
    deep = masks.largest_piece(masks.eroded(solid, STEP_MM, _LIVER_DEPTH_MM))
    thin = masks.eroded(solid, STEP_MM, 2 * STEP_MM) & masks.dilated(deep, STEP_MM, _LEFT_LOBE_MM)
    liver[box] = solid & masks.dilated(masks.pieces_with(thin, deep), STEP_MM, 3 * STEP_MM)
    values = suv[box][deep & (suv[box] > 0)]
    if len(values) * ct.grid.voxel_ml < _LEAST_LIVER_ML:
        return liver, None
    # Metastases may fill much of it.
    return liver, float(np.median(values[values <= 1.8 * np.percentile(values, 25)]))


def _kidneys(ct: Volume, urine: list[NDArray[np.float32]]) -> tuple[Point, ...]:
    """Find the kidneys: where uptake above the liver's gathers beside the spine.

    They lie at about one height on both sides.
    """
    right, left = (ndimage.gaussian_filter1d(side.sum(axis=(1, 2)), 24 / STEP_MM) for side in urine)
    # One side alone may be a metastasis, so it decides only where the other is silent throughout.
    level = int(np.argmax(np.sqrt(right * left) + 0.1 * (right + left)))
    reach = round(48 / STEP_MM)
    near = slice(max(level - reach, 0), level + reach + 1)
    return tuple(
        ct.grid.to_patient(np.add(ndimage.center_of_mass(side[near]), (near.start, 0, 0)))
        for side in urine
        if side[near].sum() * ct.grid.voxel_ml > 0.5
    )
