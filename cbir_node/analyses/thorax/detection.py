"""From a scene to its tumors and nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from cbir_node.analyses.chest.lungs import STEP_MM
from cbir_node.analyses.thorax.anatomy import Zone
from cbir_node.analyses.thorax.foci import Focus, above, find_foci, joined, parts
from cbir_node.analyses.thorax.networks import log_odds
from cbir_node.analyses.thorax.normal_uptake import BROWN_FAT, HEART, NOISE, is_pulmonary, normal_cause
from cbir_node.analyses.thorax.places import Place, locate
from cbir_node.analyses.thorax.regions import Regions, Tissue, find_regions
from cbir_node.analyses.thorax.review import reviewed
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.imaging import masks
from cbir_node.imaging.masks import Mask
from cbir_node.retrieval.model import Model

DETECTOR = Path(__file__).with_name("detector")
TUMOR, NODE = "tumor", "node"

_FIRST_TUMOR_ODDS, _FURTHER_TUMOR_ODDS = -8.0, 1.5
"""In logits of a network that learned on chests full of nodes. A chest with lesions usually has one tumor,
and seldom two."""
_LOBE_GAP_MM = 12.0
_MASS_MM = 34.0
"""In a lung, anything larger is a tumor, as is the mass that fills a hilum."""
_LARGEST_NODE_MM = 27.0
"""A larger node is a node still, unless it is continuous with a tumor."""


@dataclass(frozen=True, slots=True, eq=False)
class Lesion:
    kind: str
    focus: Focus
    place: Place


@dataclass(frozen=True, slots=True, eq=False)
class Detection:
    lesions: tuple[Lesion, ...]
    """Tumors before nodes, and the largest of each first."""
    regions: Regions
    tissues: NDArray[np.uint8]
    """Each voxel's `Tissue`, with the chest wall masked out and only the lesions as ROIs."""


@cache
def shipped_detector() -> Model:
    """Load the shipped detector.

    `svm` classifies regions, and the other arrays are those of `networks`.
    """
    return Model.load(DETECTOR)


def detect(scene: Scene, detector: Model, is_false: Callable[[Focus], bool] | None = None) -> Detection:
    regions = find_regions(scene)
    tissues = regions.classify(detector.arrays["svm"])
    foci = reviewed(scene, _join_lobes(scene, abnormal_foci(scene, tissues), detector), detector)
    foci = [focus for focus in foci if not (is_false and is_false(focus))]
    lesions = _sort_out(scene, foci, detector)
    zones = scene.anatomy.zones
    hot = masks.among(tissues, Tissue.ROI)
    tissues[hot] = np.where(zones[hot] == Zone.LUNG, Tissue.LUNG, Tissue.MEDIASTINUM)
    tissues[masks.among(zones, Zone.WALL)] = Tissue.NONE
    for lesion in lesions:
        tissues[tuple(lesion.focus.core.T)] = Tissue.ROI
    return Detection(lesions, regions, tissues)


def abnormal_foci(scene: Scene, tissues: NDArray[np.uint8]) -> list[Focus]:
    """Find the foci that are not normal uptake, the hottest first.

    Normal uptake gets a second look, since a lesion may lie right beside it.
    """
    rois, foci = masks.dilated(masks.among(tissues, Tissue.ROI), STEP_MM, STEP_MM), []
    for focus in find_foci(scene, rois):
        cause = normal_cause(scene, focus)
        if cause is None:
            foci.append(focus)
        elif cause != NOISE and focus.uptake > 1.7:
            foci += _hidden_in(scene, rois, focus, cause)
    return sorted(foci, key=lambda focus: -focus.uptake)


def _hidden_in(scene: Scene, rois: Mask, focus: Focus, cause: str) -> list[Focus]:
    """Find the lesions that a focus of normal uptake hides.

    They lie behind a shallow valley, or else the CT shows a mass on the heart or a node in brown fat.
    """
    found = [part for part in parts(scene, rois, focus) if not normal_cause(scene, part)]
    if found or cause not in (HEART, BROWN_FAT):
        return found
    solid = (scene.hu > -10) & (scene.hu < 150) & (scene.anatomy.sides > 0 if cause == HEART else True)
    # Deep in solid tissue, little of a neighbor's uptake spills in.
    deep = parts(scene, rois, focus, masks.eroded(solid, STEP_MM, STEP_MM))
    least = max(2.0, (0.35 if cause == HEART else 0.6) * focus.uptake)
    return [
        part
        for part in deep
        if part.uptake > least and part.diameter_mm > 7 and not normal_cause(scene, part)
    ][:1]


def kind_features(scene: Scene, foci: Sequence[Focus]) -> NDArray[np.float32]:
    """Compute the features that tell a tumor from a node, with a row for each focus of a study.

    The paper asks only for lung.
    """
    greatest = max((len(focus.core) * focus.uptake for focus in foci), default=1)
    rows = []
    for focus in foci:
        place = locate(scene, focus)
        outward, behind, height = place.from_airway_mm
        rows.append(
            [
                *focus.around,
                *focus.inside,
                min(focus.around[Zone.MEDIASTINUM] + focus.around[Zone.HEART], 0.2) / 0.2,
                min(outward, 70) / 30,
                np.clip(behind, -60, 60) / 30,
                np.clip(height, -70, 70) / 30,
                min(place.from_hilum_mm, 45) / 30,
                np.log(focus.diameter_mm / 20),
                np.log(_solid_mm(scene, focus) / 20),
                np.sqrt(len(focus.core) * focus.uptake / greatest),
            ]
        )
    return np.array(rows, dtype=np.float32)


def _solid_mm(scene: Scene, focus: Focus) -> float:
    """Measure the diameter of what is above half a focus's peak, which blur widens less than the core."""
    return float(
        focus.diameter_mm * np.cbrt(max(len(above(scene, focus.hot, focus.uptake / 2)), 1) / len(focus.hot))
    )


def _tumor_odds(scene: Scene, foci: Sequence[Focus], detector: Model) -> list[float]:
    return log_odds(detector, "kinds", kind_features(scene, foci))


def _join_lobes(scene: Scene, foci: list[Focus], detector: Model) -> list[Focus]:
    """Join the foci that are lobes of one tumor.

    An uneven or necrotic tumor has several peaks. A node beside it stays apart, by its size and place.
    """
    kept: list[tuple[Focus, bool]] = []
    for focus, odds in zip(foci, _tumor_odds(scene, foci, detector), strict=True):
        is_mass = odds > 0 or focus.diameter_mm > _LARGEST_NODE_MM
        is_bridged = focus.saddle > max(0.15 * focus.uptake, min(1.3, 0.6 * focus.uptake))
        is_fused = focus.saddle > max(0.3 * focus.uptake, 4)
        gaps_mm = [
            _gap_mm(scene, focus, other)
            if (is_bridged and is_mass and mass) or (is_fused and (is_mass or mass))
            else np.inf
            for other, mass in kept
        ]
        if min(gaps_mm, default=np.inf) <= _LOBE_GAP_MM:
            nearest = int(np.argmin(gaps_mm))
            kept[nearest] = joined(scene, kept[nearest][0], focus), True
        else:
            kept.append((focus, is_mass))
    return [focus for focus, _ in kept]


def _gap_mm(scene: Scene, focus: Focus, hotter: Focus) -> float:
    own, other = (
        np.vstack([each.hot, above(scene, each.territory, focus.bridge)]) for each in (focus, hotter)
    )
    return float(KDTree(own).query(other, distance_upper_bound=_LOBE_GAP_MM / STEP_MM + 1)[0].min() * STEP_MM)


def _sort_out(scene: Scene, foci: list[Focus], detector: Model) -> tuple[Lesion, ...]:
    places = [locate(scene, focus) for focus in foci]
    odds = [
        own if _may_be_tumor(focus, place) else -np.inf
        for own, focus, place in zip(_tumor_odds(scene, foci, detector), foci, places, strict=True)
    ]
    lesions = []
    for focus, place, own in zip(foci, places, odds, strict=True):
        is_mass = focus.diameter_mm > _MASS_MM and is_pulmonary(scene, focus)
        is_tumor = is_mass or own > (_FIRST_TUMOR_ODDS if own == max(odds) else _FURTHER_TUMOR_ODDS)
        lesions.append(Lesion(TUMOR if is_tumor else NODE, focus, place))
    return tuple(sorted(lesions, key=lambda lesion: (lesion.kind != TUMOR, -len(lesion.focus.core))))


def _may_be_tumor(focus: Focus, place: Place) -> bool:
    """Tell whether a focus borders on lung, or lies where a collapsed lobe would."""
    return bool(
        focus.around[Zone.LUNG] > 0.22 or (place.from_airway_mm[0] > 35 and focus.inside[Zone.INLET] < 0.5)
    )
