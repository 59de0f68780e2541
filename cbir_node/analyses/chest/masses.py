"""Large masses and widespread opacity on CT: found by the tissue networks, and outlined on the CT itself."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from cbir_node.analyses.chest.anatomy import ChestAnatomy, Part
from cbir_node.analyses.chest.lungs import STEP_MM
from cbir_node.imaging import masks
from cbir_node.imaging.coarsening import coarsened
from cbir_node.imaging.diameters import axial_diameters_mm
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.resampling import AIR_HU, resample
from cbir_node.imaging.runs import Pieces
from cbir_node.imaging.smoothing import smoothed
from cbir_node.imaging.volume import Box, Volume

LEAST_CONFIDENCE = 0.7

_SURE = 0.95
_FRINGE = 0.2
"""The probability down to which a mass hangs together."""
_CORE_ML = 3.0
_CARINA_TO_APEX_MM = 40.0
"""The heart's apex lies at least this far before the carina, and this far below it."""
_LONGEST, _LONGEST_ON_FLUID = 2.8, 2.0
"""A mass is at most this many times as long as a ball of its volume is wide."""
_SMALLEST_ML = 5.0
_SMALLEST_SUBSOLID_ML = 20.0
_AIRLESS_LOBE_ML = 200.0
_WIDESPREAD_ML = 100.0
_SOLID_HU, _GROUND_GLASS_HU, _FAT_HU, _BONE_HU = -420.0, -700.0, -45.0, 200.0
_OUTLINE_STEP_MM = 1.5
_STRAND_RADII_MM = 2.2, 4.5
_VOXEL_ML = STEP_MM**3 / 1000


@dataclass(frozen=True, slots=True, eq=False)
class Opacity:
    mask: Volume
    """A crop of the CT's own grid."""
    confidence: float
    """From 0 to 1."""
    widespread: bool = False

    @property
    def doubtful(self) -> bool:
        return self.confidence < _SURE


def find_opacities(ct: Volume, anatomy: ChestAnatomy, least: float = LEAST_CONFIDENCE) -> list[Opacity]:
    """Find the masses of about 25 mm and more, likeliest first, and then any widespread opacity."""
    cloud = _cloud(anatomy)
    likelihood = anatomy.mass.values + (0 if cloud.any() else anatomy.patchy.values)
    found = []
    for box, region in _regions(anatomy, likelihood):
        confidence = _confidence(likelihood[box][region])
        if confidence < least or not _lies_in_lung(anatomy, box, region):
            continue
        if _is_part_of(cloud, anatomy, box, region):
            cloud[box] |= region & (likelihood[box] > 0.5)
            continue
        mask = _outline(ct, anatomy, anatomy.mass.with_values(likelihood), box, region)
        if mask and (confidence >= _SURE or not _is_lookalike(mask, anatomy)):
            found.append(Opacity(mask, confidence))
            cloud[box] &= ~region
    found.sort(key=lambda opacity: -opacity.confidence)
    if cloud.any():
        extent = anatomy.mass.with_values(cloud).cropped(masks.bounding_box(cloud, 1))
        confidence = float(np.mean(anatomy.mass.values[cloud] + anatomy.patchy.values[cloud]))
        found.append(Opacity(_on_grid_of(ct, extent), confidence, widespread=True))
    return found


def mass_at(ct: Volume, anatomy: ChestAnatomy, point_mm: ArrayLike) -> Volume | None:
    """Outline the mass under a reader's point, however unsure the networks are. None if they see none."""
    likelihood = anatomy.mass.with_values(anatomy.mass.values + anatomy.patchy.values)
    index = np.rint(likelihood.grid.to_index(point_mm))
    for box, region in _regions(anatomy, likelihood.values):
        near = all(span.start <= at < span.stop for span, at in zip(box, index, strict=True))
        if near and (mask := _outline(ct, anatomy, likelihood, box, region)):
            around = mask.grid.box(point_mm, point_mm)
            if mask.values[around].any():
                return mask
    return None


def _regions(anatomy: ChestAnatomy, likelihood: NDArray[np.float32]) -> list[tuple[Box, Mask]]:
    """Split what may be mass into regions of some size, each within a box that leaves it a margin."""
    pieces, regions = Pieces(likelihood > _FRINGE), []
    for label in np.flatnonzero(pieces.sizes * _VOXEL_ML >= _SMALLEST_ML):
        region = pieces.only(label)
        box = masks.bounding_box(region, 3)
        airless = masks.among(anatomy.parts.values[box], Part.DENSE_LUNG)
        regions += [(box, part) for part in _around_cores(region[box].copy(), likelihood[box], airless)]
    return regions


def _around_cores(region: Mask, likelihood: NDArray[np.float32], airless: Mask) -> list[Mask]:
    """Part masses that only a fringe joins, such as one in each lung.

    Cores are one if they nearly touch, or if airless lung that may well be mass joins them.
    """
    likely = region & (likelihood > 0.6)
    labels, sizes = masks.pieces(
        masks.dilated(likely, STEP_MM, STEP_MM) | region & airless & (likelihood > 0.35)
    )
    is_core = np.bincount(labels[likely], minlength=len(sizes)) * _VOXEL_ML >= _CORE_ML
    # Parting a doubtful region would only multiply the doubt.
    if is_core.sum() < 2 or _confidence(likelihood[region]) < _SURE:
        return [region]
    nearest = ndimage.distance_transform_edt(~is_core[labels], return_distances=False, return_indices=True)
    owners = labels[tuple(nearest)]
    return [region & (owners == label) for label in np.flatnonzero(is_core)]


def _confidence(probabilities: NDArray[np.float32]) -> float:
    return float(np.sort(probabilities)[-round(_CORE_ML / _VOXEL_ML) :].mean())


def _cloud(anatomy: ChestAnatomy) -> Mask:
    """Return the patchy lung, or nothing if there is too little to call it widespread."""
    mass, patchy = anatomy.mass.values, anatomy.patchy.values
    cloud: Mask = (patchy > mass) & (patchy + mass > 0.5) & (anatomy.sides.values > 0)
    return cloud if np.count_nonzero(cloud) * _VOXEL_ML >= _WIDESPREAD_ML else np.zeros_like(cloud)


def _lies_in_lung(anatomy: ChestAnatomy, box: Box, region: Mask) -> bool:
    """Tell whether a region borders aerated lung, or is large enough to have left none."""
    borders_air = np.any(region & (anatomy.parts.values[box] == Part.LUNG))
    return bool(borders_air or region.sum() * _VOXEL_ML > _AIRLESS_LOBE_ML)


def _is_part_of(cloud: Mask, anatomy: ChestAnatomy, box: Box, region: Mask) -> bool:
    """Tell whether a region is only a denser patch within a much larger opacity."""
    around = masks.dilated(region, STEP_MM, 2 * STEP_MM) & ~region & (anatomy.sides.values[box] > 0)
    solid = region & (anatomy.mass.values[box] > 0.5)
    return bool(np.sum(cloud[box] & around) > 0.35 * around.sum() and 4 * solid.sum() < cloud.sum())


def _is_lookalike(mask: Volume, anatomy: ChestAnatomy) -> bool:
    """Tell whether an uncertain mass is more likely a band, an organ beneath the lung, or the heart.

    A band is a layer of fluid, a strip of collapse, or the lung that an effusion has pressed flat.
    """
    inside = resample(mask, anatomy.parts.grid).values
    border = anatomy.parts.values[masks.dilated(inside, STEP_MM, 2 * STEP_MM) & ~inside]
    ball_mm = float(np.cbrt(6000 / np.pi * mask.values.sum() * mask.grid.voxel_ml))
    longest = _LONGEST_ON_FLUID if np.mean(border == Part.DENSE_LUNG) > 0.4 else _LONGEST
    if axial_diameters_mm(mask)[0] > longest * ball_mm:
        return True
    if np.mean(border == Part.LUNG) < max(0.02, float(np.mean(border == Part.ABDOMEN))):
        return True
    center_mm = anatomy.parts.grid.to_patient(masks.center(inside))
    carina_mm = anatomy.lungs.carina_mm
    is_low_in_front = carina_mm is not None and np.all((carina_mm - center_mm)[1:] > _CARINA_TO_APEX_MM)
    return bool(is_low_in_front and np.mean(border == Part.MEDIASTINUM) > 0.2)


def _outline(ct: Volume, anatomy: ChestAnatomy, likelihood: Volume, box: Box, region: Mask) -> Volume | None:
    """Outline a region, or return None if it is too small.

    Against air the CT's density draws the border, and against other tissue the networks do. It is drawn
    on a grid of fixed fineness, so that the kernel and the slice spacing change little.
    """
    coarse = likelihood.cropped(box)
    fine = coarsened(ct.cropped(ct.grid.box(*coarse.grid.bounds_mm)), _OUTLINE_STEP_MM, outside=AIR_HU)
    hu = smoothed(fine, 1.0).values
    own = coarse.values * masks.dilated(region, STEP_MM, STEP_MM)
    # Of a faint region, which only a reader's point brings here, the half maximum is the border.
    own /= min(1.0, float(own.max()) + 0.1)
    lead = resample(coarse.with_values(np.minimum(own - _FRINGE, own - anatomy.other.values[box])), fine.grid)
    is_solid = np.mean(anatomy.lungs.ct.values[box][own > 0.5] > _SOLID_HU) > 0.3 if own.max() > 0.5 else True
    dense = (lead.values > 0) & (hu > (_SOLID_HU if is_solid else _GROUND_GLASS_HU)) & (hu < _BONE_HU)
    if is_solid:  # Beside air, a voxel of fat's density is the blurred edge of the mass.
        dense &= (hu > _FAT_HU) | masks.dilated(hu < _SOLID_HU, _OUTLINE_STEP_MM, 4.5)
    mass = _without_strands(dense)
    if mass.sum() * fine.grid.voxel_ml < (_SMALLEST_ML if is_solid else _SMALLEST_SUBSOLID_ML):
        return None
    return _on_grid_of(ct, fine.with_values(mass).cropped(masks.bounding_box(mass, 2)))


def _without_strands(dense: Mask) -> Mask:
    """Cut off the vessels and the bands that lead away from a mass. A larger mass has thicker ones."""
    dense = masks.filled_in_slices(dense)
    radius_mm = float(np.clip(0.09 * np.cbrt(dense.sum()) * _OUTLINE_STEP_MM, *_STRAND_RADII_MM))
    cores = Pieces(masks.eroded(dense, _OUTLINE_STEP_MM, radius_mm))
    return (
        masks.dilated(cores.painted(cores.sizes > cores.sizes.max() / 8), _OUTLINE_STEP_MM, 1.5 * radius_mm)
        & dense
    )


def _on_grid_of(ct: Volume, mask: Volume) -> Volume:
    grid = ct.cropped(ct.grid.box(*mask.grid.bounds_mm)).grid
    share = resample(mask.with_values(mask.values.astype(np.float32)), grid)
    inside = share.values >= 0.5
    return share.with_values(inside).cropped(masks.bounding_box(inside))
