"""The part of the body and the contrast, as the pixels of a CT show them."""

import numpy as np
from scipy import ndimage

from cbir_node.analyses.lesion.declaration import ABDOMEN, CHEST, HEAD, LIMB, NECK, PELVIS
from cbir_node.analyses.lesion.overview import Flat, Overview
from cbir_node.imaging.volume import Volume

_LUNG_HU, _BONE_HU, _CORTEX_HU = (-950.0, -450.0), 180.0, 550.0
_ENHANCED_HU = (105.0, 450.0)
_NARROWEST_TRUNK_MM = 215.0
_LEVELS_MM = (0, -30, 30, -70, 70, -120, 120)


def body_part(image: Volume, center_mm: np.ndarray, radius_mm: float) -> str | None:
    """Judge the part of the body by the axial slice through a lesion, and those above and below it."""
    if (here := _axial(image, center_mm)) is None or not here.bodies:
        return None
    around = (here.from_point_mm > radius_mm + 1) & (here.from_point_mm < radius_mm + 12)
    is_in_lung = around.any() and _is_lung(here)[around].mean() > 0.3
    body = here.bodies[0]
    if is_in_lung and (here.extent_mm[1] > _NARROWEST_TRUNK_MM or not _has_whole_body(here)):
        return CHEST
    if _is_in_lesser_piece(here) or (len(here.bodies) > 1 and here.bodies[1].sum() > 0.6 * body.sum()):
        return LIMB
    if here.extent_mm[1] < _NARROWEST_TRUNK_MM and _lung_share(here) < 0.1:
        beside = (_axial(image, np.add(center_mm, (0, 0, step))) for step in (0, -30, 15))
        if any(view and _holds_brain(view) for view in beside):
            return HEAD
        return _narrow_part(here) if _has_whole_body(here) else None
    below, above = (_lung_share(_axial(image, np.add(center_mm, (0, 0, step)))) for step in (-30, 30))
    own = _lung_share(here)
    if own > 0.22 or (own > 0.01 and below > max(own, above)):
        return CHEST
    if own > 0.01 and not above:
        return CHEST if own > 0.12 else ABDOMEN
    if own > 0.01 or above > 0.02:
        return ABDOMEN
    lower = (_lung_share(_axial(image, np.add(center_mm, (0, 0, step)))) for step in (-60, -90))
    return NECK if max(below, *lower) > 0.02 else _lower_part(here)


def has_contrast(image: Volume, center_mm: np.ndarray) -> bool | None:
    """Look for enhanced blood or organs in front of the spine. None where no slice shows the trunk."""
    views = [_axial(image, np.add(center_mm, (0, 0, step))) for step in _LEVELS_MM]
    trunks = [one for one in views if one and one.bodies and one.extent_mm[1] > _NARROWEST_TRUNK_MM]
    return max(map(_enhanced_mm2, trunks)) > 500 if trunks else None


def _axial(image: Volume, point_mm: np.ndarray) -> Overview | None:
    """Cut an axial slice, if the images reach so far and are no mere slab in another plane."""
    grid = image.canonical().grid
    if min(grid.shape[1:]) < 8 or not grid.holds(point_mm):
        return None
    return Overview.through(image, point_mm, "CT", 0)


def _is_lung(view: Overview) -> Flat:
    return np.asarray((view.values > _LUNG_HU[0]) & (view.values < _LUNG_HU[1]))


def _lung_share(view: Overview | None) -> float:
    """Give the lungs' share of the body. Gas in the bowel is darker, and the skin's blur is thinner."""
    if view is None or not view.bodies:
        return 0.0
    lung = ndimage.binary_opening(_is_lung(view) & view.bodies[0], iterations=2)
    return float(lung.sum() / view.bodies[0].sum())


def _has_whole_body(view: Overview) -> bool:
    return not view.bodies[0][:, [0, -1]].any() and not view.bodies[0][0].any()


def _is_in_lesser_piece(view: Overview) -> bool:
    row, column = np.clip(np.rint(view.point).astype(int), 0, np.subtract(view.values.shape, 1))
    return view.extent_mm[1] > _NARROWEST_TRUNK_MM and any(piece[row, column] for piece in view.bodies[1:])


def _holds_brain(view: Overview) -> bool:
    bone = ndimage.binary_closing(view.values > _BONE_HU, iterations=2)
    enclosed = ndimage.binary_fill_holes(bone) & (view.values > 5) & (view.values < 70)
    return bool(enclosed.sum() * view.pixel_mm2 > 2500)


def _narrow_part(view: Overview) -> str:
    body = view.bodies[0]
    has_airway = (body & ~view.tissue).sum() * view.pixel_mm2 > 20
    is_bony = (view.values[body] > _BONE_HU).mean() > 0.15
    return HEAD if has_airway and is_bony else NECK if has_airway else LIMB


def _lower_part(view: Overview) -> str:
    """Tell the abdomen, where bone is spine and thin ribs, from the pelvis and the thighs."""
    body = view.bodies[0]
    bone = ndimage.binary_fill_holes(ndimage.median_filter(view.values, 3) > _BONE_HU) & body
    aside_mm = np.abs(np.arange(body.shape[1]) - np.nonzero(body)[1].mean()) * view.spacing_mm[1]
    middle_mm2, flanks_mm2 = (
        bone[:, part].sum() * view.pixel_mm2 for part in (aside_mm < 45, aside_mm >= 45)
    )
    is_enhanced_organ = (
        view.values[:, aside_mm >= 45] > _CORTEX_HU
    ).sum() * view.pixel_mm2 < 0.05 * flanks_mm2
    if middle_mm2 < 30 < flanks_mm2:
        return LIMB
    return PELVIS if flanks_mm2 > 1200 and not is_enhanced_organ else ABDOMEN


def _enhanced_mm2(view: Overview) -> float:
    """Measure what is evenly bright, and neither beside a bone's cortex nor in the back half of the body."""
    values, rows = view.values, np.flatnonzero(view.bodies[0].any(axis=1))
    low, high = ndimage.minimum_filter(values, 3), ndimage.maximum_filter(values, 3)
    is_even = (low > _ENHANCED_HU[0]) & (high < _ENHANCED_HU[1]) & (high - low < 0.3 * high)
    is_even &= ~ndimage.binary_dilation(values > _CORTEX_HU, iterations=4) & view.bodies[0]
    return float(is_even[: (rows[0] + rows[-1]) // 2].sum() * view.pixel_mm2)
