"""Why a focus is no tumor and no node. Each rule names what a reader would take it for."""

import numpy as np

from cbir_node.analyses.chest.lungs import STEP_MM
from cbir_node.analyses.thorax.anatomy import Zone
from cbir_node.analyses.thorax.foci import Focus, Voxels, as_mask, is_faint
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.imaging import masks

NOISE, BROWN_FAT, HEART, THYROID = "noise", "brown fat", "heart", "thyroid or muscle"
NOT_ON_CT, BONE = "no counterpart on the CT", "bone"

_LEAST_BEYOND_LUNG = 1.35
"""In multiples of the blood pool, like all uptake here."""
_MILD = 2.2
"""The liver and resting marrow stay below this."""
_BONE_HU, _FAT_HU, _AERATED_HU = 120.0, -35.0, -600.0
_MOST_IN_COLUMNS, _MOST_SUV_IN_COLUMNS = 3.2, 4.5
"""Marrow and an inflamed esophagus stay below this multiple of the blood pool, or below this SUV."""
_SHORTEST_THYROID_MM = 21.0
_LOWEST_LARYNX_MM = 15.0
"""Above the apices."""


def is_pulmonary(scene: Scene, focus: Focus) -> bool:
    """Tell whether a focus is in a lung, in a dent of one, or a bulky mass with much lung around it."""
    anatomy, lung_around = scene.anatomy, focus.around[Zone.LUNG]
    in_lung = np.mean(anatomy.sides[tuple(focus.core.T)] > 0)
    at_ventricle = _is_at_ventricle(scene, focus)
    # Without contrast, the CT alone may take the heart's apex for a mass.
    may_be_apex = at_ventricle and lung_around < 0.56 and focus.diameter_mm < 90
    if in_lung >= 0.5 and (not may_be_apex or _is_hot_throughout(scene, focus)):
        return True
    is_bulky = focus.thickness_mm >= max(21, 0.45 * min(focus.diameter_mm, 60))
    if at_ventricle or focus.inside[Zone.ABDOMEN] > 0.3:
        is_no_ventricle = in_lung > 0.12 or _is_hot_throughout(scene, focus)
        return bool(is_bulky and lung_around >= 0.56 and is_no_ventricle and focus.uptake > _MILD)
    return bool((is_bulky and lung_around >= 0.3) or (in_lung >= 0.3 and lung_around >= 0.38))


def _is_at_ventricle(scene: Scene, focus: Focus) -> bool:
    across, behind, height = scene.anatomy.from_airway(focus.center_mm)
    return bool(across * scene.anatomy.heart_side > 0 and behind < -20 and height < -40)


def _is_hot_throughout(scene: Scene, focus: Focus) -> bool:
    """Tell whether a thick focus is hot in its middle too. A ventricle has blood there."""
    box, _ = as_mask(scene, np.round(focus.hot.mean(axis=0, keepdims=True)).astype(np.intp), 9)
    return bool(focus.thickness_mm > 35 and scene.uptake[box].min() > 0.55 * focus.uptake)


def _is_mediastinal_mass(scene: Scene, focus: Focus) -> bool:
    """Tell whether it is too thick for the heart's wall, and no ventricle by its place or its middle."""
    if focus.thickness_mm < 27 or focus.uptake < 3 or focus.inside[[Zone.ABDOMEN, Zone.WALL]].sum() > 0.5:
        return False
    _, behind, height = scene.anatomy.from_airway(focus.center_mm)
    return bool(behind > -10 or height > -35 or _is_hot_throughout(scene, focus))


def normal_cause(scene: Scene, focus: Focus) -> str | None:
    """Name the normal cause of a focus's uptake, or return None for a lesion."""
    if _is_noise(scene, focus):
        return NOISE
    if np.percentile(scene.hu[tuple(focus.core.T)], 95) < _AERATED_HU:
        return NOT_ON_CT
    if _is_brown_fat(scene, focus):
        return BROWN_FAT
    is_broad = focus.saddle > 0.65 * focus.uptake or focus.diameter_mm > 30
    if focus.uptake < _MILD and focus.around[Zone.ABDOMEN] > 0.15 and is_broad:
        return "liver dome"
    if not (is_pulmonary(scene, focus) or _is_mediastinal_mass(scene, focus)) and (
        organ := _organ(scene, focus)
    ):
        return organ
    if focus.inside[Zone.LUNG] < 0.5 and _is_column(scene, focus):
        return "esophagus or marrow"
    return None


def _is_noise(scene: Scene, focus: Focus) -> bool:
    """Tell whether a focus is too faint to be a lesion.

    A small nodule reads low, but so would the blood that it might be taken for.
    """
    breath = (focus.core[0] - focus.hot[0]) * np.array([[0], [1]])
    peaks = np.clip(focus.peaks[0] + breath, 0, np.array(scene.hu.shape) - 1)
    expected = float(scene.expected[tuple(peaks.T)].max())
    least = 0 if focus.around[Zone.LUNG] > 0.62 else _LEAST_BEYOND_LUNG
    return focus.uptake < least or is_faint(scene, focus.uptake, focus.saddle, expected)


def _is_brown_fat(scene: Scene, focus: Focus) -> bool:
    """Tell whether a focus is brown fat.

    A node is of soft tissue where it is hottest, however much fat lies around it.
    """
    if focus.center_mm[2] < scene.anatomy.carina_mm[2] - 20 or focus.inside[Zone.LUNG] > 0.3:
        return False
    hottest = scene.uptake[tuple(focus.hot.T)] >= 0.75 * focus.uptake
    if scene.has_brown_fat and focus.inside[Zone.INLET] + focus.inside[Zone.WALL] > 0.5:
        fat = np.mean(scene.hu[tuple(focus.hot[hottest].T)] < _FAT_HU)
        return bool(fat > 0.3 or focus.uptake < 1.7 or (fat > 0.15 and focus.uptake < _MILD))
    hu = scene.hu[tuple(focus.core[hottest].T)]
    return bool(hu.max() < _FAT_HU and np.median(hu) > -150)


def _organ(scene: Scene, focus: Focus) -> str | None:
    anatomy, inside = scene.anatomy, focus.inside
    if _is_at_ventricle(scene, focus) and inside[Zone.DENT] > 0.25:
        return HEART
    below = inside[Zone.HEART] + inside[Zone.ABDOMEN]
    if below > 0.25 and below + inside[Zone.WALL] > 0.5 * (1 - inside[Zone.LUNG]):
        return HEART if inside[Zone.HEART] > inside[Zone.ABDOMEN] else "abdomen"
    if np.median(scene.hu[tuple(focus.core.T)]) > _BONE_HU and _may_be_bone(scene, focus):
        return BONE
    across = anatomy.from_airway(focus.center_mm)[0]
    # A tumor in a collapsed lobe has no lung around it.
    in_cavity = abs(across) > 35 and focus.uptake > 3 and np.mean(anatomy.cavity[tuple(focus.core.T)]) > 0.7
    if inside[Zone.WALL] > 0.5 and not in_cavity:
        return "chest wall"
    if focus.center_mm[2] > anatomy.apex_mm - 15 and _is_thyroid_or_muscle(scene, focus):
        return THYROID
    return None


def _may_be_bone(scene: Scene, focus: Focus) -> bool:
    """Tell whether a focus lies where dense tissue can be bone.

    Beside the trachea, what is as dense as bone is a vessel full of contrast.
    """
    across, behind, _ = scene.anatomy.from_airway(focus.center_mm)
    in_mediastinum = focus.inside[Zone.MEDIASTINUM] > 0.5
    is_apart = focus.saddle < 0.5 * focus.uptake and focus.diameter_mm < 16
    in_neck = abs(across) < 48 and behind > -14 and (focus.uptake > _MILD or is_apart)
    return bool(behind > 12 or not (in_mediastinum or in_neck))


def _is_thyroid_or_muscle(scene: Scene, focus: Focus) -> bool:
    """Tell whether a focus lies near the trachea and is nearly as hot on its other side, unlike nodes.

    A pair of nodes is hot and short on both sides. So are the muscles of the larynx, but those lie higher.
    """
    across = scene.anatomy.from_airway(focus.center_mm)[0]
    mirror = focus.peaks[0] - (0, 0, round(2 * across / STEP_MM))
    mirror = np.clip(mirror, 0, np.array(scene.hu.shape) - 1)
    if abs(across) >= 27 or scene.uptake[as_mask(scene, mirror[None], 6)[0]].max() <= 0.65 * focus.uptake:
        return False
    may_be_nodes = focus.uptake > _MILD and focus.center_mm[2] < scene.anatomy.apex_mm + _LOWEST_LARYNX_MM
    length_mm = max(_length_mm(scene, voxel) for voxel in (focus.peaks[0], mirror))
    return not may_be_nodes or length_mm >= _SHORTEST_THYROID_MM


def _length_mm(scene: Scene, voxel: Voxels) -> float:
    """Measure how far the uptake at a voxel goes on up and down, at half its height above the blood's."""
    _, rows, columns = as_mask(scene, voxel[None], 6)[0]
    profile = scene.uptake[:, rows, columns].max(axis=(1, 2))
    is_hot = profile >= (profile[voxel[0]] + 1) / 2
    return np.count_nonzero(masks.piece_at(is_hot[:, None, None], voxel * (1, 0, 0))) * STEP_MM


def is_streak(scene: Scene, focus: Focus) -> bool:
    """Tell whether a focus is long and thin, and runs down behind the airway as the esophagus does."""
    across, behind, _ = scene.anatomy.from_airway(focus.center_mm)
    length_mm = (np.ptp(focus.core[:, 0]) + 1) * STEP_MM
    width_mm = np.sqrt(4 / np.pi * len(focus.core) * STEP_MM**3 / length_mm)
    is_thin = width_mm < 18 and length_mm > max(2.5 * width_mm, 33)
    return bool(is_thin and abs(across) < 36 and behind > 0 and focus.inside[Zone.LUNG] < 0.5)


def _is_column(scene: Scene, focus: Focus) -> bool:
    """Tell whether a focus is mild uptake near the midline that is long and thin, or goes on up or down."""
    across, behind, height = scene.anatomy.from_airway(focus.center_mm)
    if abs(across) > 36 or focus.uptake > max(_MOST_IN_COLUMNS, _MOST_SUV_IN_COLUMNS / scene.blood_suv):
        return False
    # Subcarinal nodes are common and lie against the esophagus, so there the column has to be plain.
    is_subcarinal = -42 < height < 0 and behind < 12
    if np.ptp(focus.core[:, 0]) * STEP_MM > max(75 if is_subcarinal else 45, 3 * focus.thickness_mm):
        return True
    # The esophagus lies behind the airway, but comes forward in the neck and behind the heart.
    if behind < np.interp(height, [-110, -30, 50, 90], [-35, 5, 5, 0]):
        return False
    box, _ = as_mask(scene, focus.peaks[:1], 9)
    profile = scene.uptake[:, box[1], box[2]].max(axis=(1, 2))
    offsets_mm = np.abs(np.arange(len(profile)) - focus.peaks[0, 0]) * STEP_MM
    onward = profile[(offsets_mm >= 18) & (offsets_mm <= 45)]
    return bool(np.percentile(onward, 65) > 1 + (0.55 if is_subcarinal else 0.25) * (focus.uptake - 1))
