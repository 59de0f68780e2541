"""Why a focus is no tumor and no node. Each rule names what a reader would take it for."""

import numpy as np

from cbir_node.analyses.thorax.anatomy import Zone
from cbir_node.analyses.thorax.foci import Focus, as_mask
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.imaging.lungs import STEP_MM

_LEAST_IN_LUNG = 0.85
_LEAST_ELSEWHERE = 1.45
"""Both are multiples of the blood pool. Aerated lung has about a third of it."""
_BONE_HU, _FAT_HU, _AERATED_HU = 120.0, -35.0, -600.0
_MOST_IN_COLUMNS, _MOST_SUV_IN_COLUMNS = 3.2, 4.5
"""Marrow and an inflamed esophagus stay below this multiple of the blood pool, or below this SUV."""


def is_pulmonary(scene: Scene, focus: Focus) -> bool:
    """In a lung, in a dent of one, or a bulky mass with much lung around it."""
    in_lung = np.mean(scene.anatomy.sides[tuple(focus.core.T)] > 0)
    is_bulky = focus.thickness_mm >= 24 and focus.thickness_mm > 0.6 * min(focus.diameter_mm, 60)
    return bool(in_lung >= 0.5 or (is_bulky and focus.around[Zone.LUNG] >= 0.3))


def normal_cause(scene: Scene, focus: Focus) -> str | None:
    """None for a lesion."""
    hu = scene.hu[tuple(focus.core.T)]
    pulmonary = is_pulmonary(scene, focus)
    if _is_faint(scene, focus):
        return "noise"
    if np.percentile(hu, 95) < _AERATED_HU:
        return "no counterpart on the CT"
    if _is_brown_fat(scene, focus):
        return "brown fat"
    if not pulmonary and (organ := _organ(scene, focus)):
        return organ
    if focus.inside[Zone.LUNG] < 0.5 and _is_column(scene, focus):
        return "esophagus or marrow"
    return None


def _is_faint(scene: Scene, focus: Focus) -> bool:
    lung = focus.around[Zone.LUNG]
    least = np.interp(lung, [0.3, 0.8], [max(_LEAST_ELSEWHERE, 1 + 4 * scene.noise), _LEAST_IN_LUNG])
    return bool(focus.uptake < least or focus.uptake - focus.saddle < 0.2 * focus.uptake)


def _is_brown_fat(scene: Scene, focus: Focus) -> bool:
    """A node is of soft tissue where it is hottest, however much fat lies around it."""
    if focus.center_mm[2] < scene.anatomy.carina_mm[2] - 20 or focus.inside[Zone.LUNG] > 0.3:
        return False
    near = np.linalg.norm(focus.core - focus.core.mean(axis=0), axis=1) * STEP_MM <= max(
        0.3 * focus.diameter_mm, 4
    )
    hu = scene.hu[tuple((focus.core[near] if near.any() else focus.core).T)]
    return bool(np.mean((hu < _FAT_HU) & (hu > -200)) > 0.6)


def _organ(scene: Scene, focus: Focus) -> str | None:
    anatomy, inside = scene.anatomy, focus.inside
    if inside[Zone.HEART] + inside[Zone.ABDOMEN] > 0.5 * (1 - inside[Zone.LUNG]):
        return "heart" if inside[Zone.HEART] > inside[Zone.ABDOMEN] else "abdomen"
    if np.median(scene.hu[tuple(focus.core.T)]) > _BONE_HU and not _is_before_spine(scene, focus):
        return "bone"
    across = anatomy.from_airway(focus.center_mm)[0]
    in_cavity = abs(across) > 35 and np.mean(anatomy.cavity[tuple(focus.core.T)]) > 0.6
    if inside[Zone.WALL] > 0.5 and not in_cavity:
        return "chest wall"
    if focus.center_mm[2] > anatomy.apex_mm - 15 and _is_symmetric(scene, focus):
        return "thyroid or muscle"
    return None


def _is_before_spine(scene: Scene, focus: Focus) -> bool:
    """Here, what is as dense as bone is a vessel full of contrast."""
    return bool(focus.inside[Zone.MEDIASTINUM] > 0.5 and scene.anatomy.from_airway(focus.center_mm)[1] < 12)


def _is_symmetric(scene: Scene, focus: Focus) -> bool:
    """Long, and as hot on the other side of the trachea."""
    across = scene.anatomy.from_airway(focus.center_mm)[0]
    mirror = focus.peaks[0] - (0, 0, round(2 * across / STEP_MM))
    box, _ = as_mask(scene, np.clip(mirror, 0, np.array(scene.hu.shape) - 1)[None], 6)
    return bool(abs(across) < 27 and scene.uptake[box].max() > 0.65 * focus.uptake)


def _is_column(scene: Scene, focus: Focus) -> bool:
    """Behind the airway near the midline, with uptake that goes on above or below it."""
    across, behind, height = scene.anatomy.from_airway(focus.center_mm)
    # The esophagus comes forward beside the trachea in the neck, and behind the heart.
    is_behind = behind > np.interp(height, [-110, -30, 50, 90], [-35, 5, 5, 0])
    if (
        abs(across) > 26
        or not is_behind
        or focus.uptake > max(_MOST_IN_COLUMNS, _MOST_SUV_IN_COLUMNS / scene.blood_suv)
    ):
        return False
    box, _ = as_mask(scene, focus.peaks[:1], 9)
    profile = scene.uptake[:, box[1], box[2]].max(axis=(1, 2))
    offsets_mm = np.abs(np.arange(len(profile)) - focus.peaks[0, 0]) * STEP_MM
    onward = profile[(offsets_mm >= 18) & (offsets_mm <= 45)]
    return bool(np.percentile(onward, 65) > 1 + 0.25 * (focus.uptake - 1))
