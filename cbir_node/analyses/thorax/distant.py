"""Plain hot spots outside the lungs and the mediastinum, without the organs that are hot by nature."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cbir_node.analyses.chest.body import STEP_MM
from cbir_node.analyses.thorax.anatomy import Point, Zone
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.analyses.thorax.trunk import Trunk
from cbir_node.imaging import masks
from cbir_node.imaging.masks import Mask
from cbir_node.imaging.peaks import find_hills
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Box, Volume

FOCUS = "focus"
LIVER, ADRENAL, SPINE, BONE = "liver", "adrenal", "spine", "bone"
CHEST_WALL, NECK, ABDOMEN, SOFT_TISSUE = "chest wall", "neck", "abdomen", "soft tissue"

_ABOVE_LIVER, _ABOVE_SURROUNDINGS = 1.5, 2.0
"""A plain spot exceeds both multiples. The first is PERCIST's, and is raised by twice the noise."""
_LEAST_SUV = 2.5
_ABOVE_MARROW = 1.8
_SURE = 1.2
"""A spot that clears its bar by less than this is doubtful."""
_ABOVE_LIVER_IN_ABDOMEN = 3.0
_SHELL_MM = 8.0, 16.0
_END_MM = 10.0
"""The end slices of a PET are noisy, and an organ that they cut looks like a spot."""
_BONE_HU, _FAT_HU, _GAS_HU = 130.0, -35.0, -400.0
_JAW_MM = 100.0
"""Above the apices. Higher up lie the tonsils, the salivary glands, the eyes and the brain."""
_ILIAC_CREST_MM = 100.0
"""Below the lungs. Higher up, what is dense in the abdomen is contrast."""
_KIDNEY_MM = np.array([40.0, 40.0, 68.0])
_MOST_SPOTS = 200


@dataclass(frozen=True, slots=True, eq=False)
class HotSpot:
    site: str
    side: str
    """`left`, `right` or `midline`."""
    peak_mm: Point
    territory: Volume
    """The voxels whose uptake rises toward it."""
    doubtful: bool


@dataclass(frozen=True, slots=True, eq=False)
class _Candidate:
    peak: NDArray[np.intp]
    peak_mm: Point
    suv: float
    hot: tuple[NDArray[np.intp], ...]
    """The voxels above half its height, as an index."""
    territory: Volume
    surroundings_suv: float
    elongation: float
    """Its longest principal axis over its shortest."""
    solidity: float
    """Its volume over that of the ellipsoid with the same moments: low for a loop or a hollow organ."""

    @property
    def is_round(self) -> bool:
        return self.elongation < 2.2 and self.solidity > 0.8


def find_hot_spots(scene: Scene, trunk: Trunk, lesions: Sequence[Volume]) -> list[HotSpot]:
    """Find the plain hot spots that are no part of the outlined `lesions`, the hottest first."""
    bar = max(_ABOVE_LIVER * trunk.reference_suv * (1 + 2 * scene.noise), _LEAST_SUV)
    hills = find_hills(trunk.suv, 0.5 * bar, depth=0.25 * bar, share=0.4, base=0.0)
    boxes, taken = ndimage.find_objects(hills.labels), _taken(trunk, lesions)
    low_mm, high_mm = scene.pet.grid.bounds_mm[:, 2]
    spots = []
    for index, peak in enumerate(hills.peaks[:_MOST_SPOTS]):
        height_mm = trunk.ct.grid.to_patient(peak)[2]
        if trunk.suv[tuple(peak)] < bar:
            break
        if taken[tuple(peak)] or not low_mm + _END_MM < height_mm < high_mm - _END_MM:
            continue
        candidate = _candidate(trunk, hills.labels, index + 1, boxes[index], peak)
        site = _site(scene, trunk, candidate)
        if site and (margin := candidate.suv / max(bar, _bar(trunk, candidate, site))) >= 1:
            across_mm = trunk.from_spine(peak)[0]
            side = "midline" if abs(across_mm) < 15 or site == SPINE else "left" if across_mm > 0 else "right"
            doubtful = bool(margin < _SURE or site == ABDOMEN)
            spots.append(HotSpot(site, side, candidate.peak_mm, candidate.territory, doubtful))
    return spots


def _taken(trunk: Trunk, lesions: Sequence[Volume]) -> Mask:
    taken = np.zeros_like(trunk.body)
    for lesion in lesions:
        box = trunk.ct.grid.box(*lesion.grid.bounds_mm + np.array([[-STEP_MM], [STEP_MM]]))
        if taken[box].size:
            taken[box] |= masks.dilated(resample(lesion, trunk.ct.cropped(box).grid).values, STEP_MM, STEP_MM)
    return taken


def _candidate(
    trunk: Trunk, labels: NDArray[np.int32], label: int, tight: Box, peak: NDArray[np.intp]
) -> _Candidate:
    margin = round(_SHELL_MM[1] / STEP_MM)
    z, y, x = (slice(max(span.start - margin, 0), span.stop + margin) for span in tight)
    box, start = (z, y, x), np.array([z.start, y.start, x.start])
    values, owned, suv = trunk.suv[box], labels[box] == label, float(trunk.suv[tuple(peak)])
    hot = masks.piece_at(owned & (values >= max(suv / 2, 1.2 * trunk.reference_suv)), peak - start)
    distance_mm = masks.distance_mm(hot, STEP_MM, _SHELL_MM[1])
    # A neighbor that is a hill of its own, such as a kidney or another metastasis, is no background.
    shell = values[(distance_mm > _SHELL_MM[0]) & (distance_mm <= _SHELL_MM[1]) & (values < suv)]
    voxels = np.argwhere(hot)
    spreads = np.sqrt(np.linalg.eigvalsh(np.cov(voxels.T, bias=True) + np.eye(3) / 12))
    return _Candidate(
        peak=peak,
        peak_mm=trunk.ct.grid.to_patient(peak),
        suv=suv,
        hot=tuple((voxels + start).T),
        territory=trunk.ct.cropped(box).with_values(owned & (distance_mm <= _SHELL_MM[0] + STEP_MM)),
        surroundings_suv=float(np.percentile(shell, 70)) if len(shell) else 0.0,
        elongation=float(spreads[2] / spreads[0]),
        solidity=len(voxels) / float(4 / 3 * np.pi * np.prod(np.sqrt(5) * spreads)),
    )


def _bar(trunk: Trunk, spot: _Candidate, site: str) -> float:
    """Give the SUV from which a spot stands out where it lies."""
    bar = _ABOVE_SURROUNDINGS * spot.surroundings_suv
    if site == ABDOMEN:
        bar = max(bar, _ABOVE_LIVER_IN_ABDOMEN * trunk.reference_suv)
    if site in (SPINE, BONE):
        heights_mm = trunk.ct.grid.axes_mm()[2].ravel()
        centers = trunk.ct.grid.to_index(np.column_stack([trunk.spine_mm, heights_mm]))
        marrow = ndimage.map_coordinates(trunk.suv, centers.T, order=1, mode="nearest")
        bar = max(bar, _ABOVE_MARROW * float(np.percentile(marrow, 70)))
    return bar


def _site(scene: Scene, trunk: Trunk, spot: _Candidate) -> str | None:
    """Name where a spot lies. Return None for normal uptake, and for what the thorax's search has judged."""
    across, behind = trunk.from_spine(spot.peak)
    above_apex_mm = spot.peak_mm[2] - scene.anatomy.apex_mm
    shares = np.bincount(trunk.zones[spot.hot], minlength=len(Zone)) / len(spot.hot[0])
    bone = np.mean(trunk.ct.values[spot.hot] > _BONE_HU)
    if np.mean(trunk.body[spot.hot]) < 0.6 or (above_apex_mm > _JAW_MM and abs(across) < 100):
        return None  # on the skin, or in the head
    if np.mean(trunk.ct.values[spot.hot] < _GAS_HU) > 0.5:
        return None  # in lung or in bowel
    if trunk.arms[tuple(spot.peak)]:
        return BONE if bone > 0.4 else None  # else the injection site, or the vein above it
    in_vertebra = np.hypot(across, behind) < 17 or (abs(across) < 30 and -15 < behind < 60 and bone > 0.25)
    if in_vertebra and bone > 0.05 and shares[Zone.LUNG] < 0.5:
        return SPINE
    if shares[[Zone.LUNG, Zone.DENT, Zone.MEDIASTINUM, Zone.HEART, Zone.INLET]].sum() > 0.6:
        return None
    is_pelvic_bone = bone > 0.5 and spot.peak_mm[2] < scene.anatomy.bounds_mm[0, 2] - _ILIAC_CREST_MM
    if shares[Zone.ABDOMEN] + shares[Zone.HEART] > shares[Zone.WALL] and not is_pelvic_bone:
        return _site_in_abdomen(scene, trunk, spot)
    if _is_kidney(trunk, spot, 0.8):
        return None
    if bone > 0.3 and not (above_apex_mm > 0 and abs(across) < 30):  # the larynx calcifies
        return BONE
    if _is_muscle_or_fat(scene, trunk, spot):
        return None
    if above_apex_mm > 0 and abs(across) < 75:
        return NECK if abs(across) > 22 else None  # else the larynx
    if above_apex_mm > 0 or spot.peak_mm[2] < scene.anatomy.bounds_mm[0, 2] - 40:
        return None if _is_in_pelvis(scene, trunk, spot) else SOFT_TISSUE
    return CHEST_WALL


def _site_in_abdomen(scene: Scene, trunk: Trunk, spot: _Candidate) -> str | None:
    across, behind = trunk.from_spine(spot.peak)
    base_mm = scene.anatomy.bounds_mm[0, 2]
    own = [kidney for kidney in trunk.kidneys_mm if (kidney[0] - spot.peak_mm[0] + across) * across > 0]
    # A kidney that the end of the scan hides, or that does not excrete, lies below the lungs as usual.
    renal_mm = own[0][2] if own and len(trunk.kidneys_mm) == 2 else base_mm - 60
    above_kidney_mm = spot.peak_mm[2] - renal_mm
    in_liver = np.mean(trunk.liver[spot.hot])
    if 12 < abs(across) < 50 and -55 < behind < -8 and 25 < above_kidney_mm < 100 and in_liver < 0.8:
        return ADRENAL if spot.solidity > 0.8 and spot.elongation < 2.6 else None
    if _is_kidney(trunk, spot, 0.8 if in_liver > 0.5 else 1.1):
        return None
    if in_liver > 0.4:
        may_be_stomach = across * scene.anatomy.heart_side > 0 and not spot.is_round
        is_bowel = spot.elongation > 3  # the colon's right flexure lies against the liver
        return None if may_be_stomach or is_bowel else LIVER
    is_ureter = above_kidney_mm < 0 and 15 < abs(across) < 70 and behind > -70
    if is_ureter or _is_in_pelvis(scene, trunk, spot) or not spot.is_round:
        return None
    has_gas = np.mean((trunk.ct.values[spot.hot] < _GAS_HU) & (trunk.zones[spot.hot] != Zone.LUNG)) > 0.03
    return None if has_gas else ABDOMEN


def _is_kidney(trunk: Trunk, spot: _Candidate, size: float) -> bool:
    return any(np.linalg.norm((spot.peak_mm - center) / _KIDNEY_MM) < size for center in trunk.kidneys_mm)


def _is_in_pelvis(scene: Scene, trunk: Trunk, spot: _Candidate) -> bool:
    """Tell whether a spot is near the midline and far down, where the bladder, rectum and genitals lie."""
    across_mm = spot.peak_mm[0] - scene.anatomy.bounds_mm[:, 0].mean()
    return bool(spot.peak_mm[2] < scene.anatomy.bounds_mm[0, 2] - 190 and abs(across_mm) < 65)


def _is_muscle_or_fat(scene: Scene, trunk: Trunk, spot: _Candidate) -> bool:
    """Tell whether a spot is tense muscle or brown fat.

    Tense muscle is long. It and brown fat are usually as hot on the other side.
    """
    across = trunk.from_spine(spot.peak)[0]
    column = spot.peak[2] - round(2 * across / STEP_MM)
    z, y, x = (slice(max(index - 3, 0), max(index + 4, 0)) for index in (*spot.peak[:2], column))
    is_paired = abs(column - spot.peak[2]) > 6 and trunk.suv[z, y, x].max(initial=0) > 0.5 * spot.suv
    is_fat = np.mean(trunk.ct.values[spot.hot] < _FAT_HU) > (0.15 if abs(across) < 75 else 0.4)
    is_mild = spot.suv < 3 * trunk.reference_suv
    return bool(
        (is_fat and (scene.has_brown_fat or is_paired)) or (is_paired and is_mild) or spot.elongation > 3
    )
