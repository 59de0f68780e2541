"""From a scene to its tumors and nodes."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from cbir_node.analyses.thorax.anatomy import Zone
from cbir_node.analyses.thorax.foci import Focus, find_foci, joined
from cbir_node.analyses.thorax.normal_uptake import normal_cause
from cbir_node.analyses.thorax.places import Place, locate
from cbir_node.analyses.thorax.regions import Regions, Tissue, find_regions
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.imaging.lungs import STEP_MM
from cbir_node.retrieval.model import Model

DETECTOR = Path(__file__).with_name("detector")
TUMOR, NODE = "tumor", "node"

_FIRST_TUMOR_ODDS, _FURTHER_TUMOR_ODDS = -2.0, 1.5
"""In logits. A chest with lesions usually has one tumor, and seldom two."""
_LOBE_GAP_MM = 12.0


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
    """`svm` classifies regions, and `kinds` gives the log odds that a lesion is a tumor."""
    return Model.load(DETECTOR)


def detect(scene: Scene, detector: Model) -> Detection:
    regions = find_regions(scene)
    tissues = regions.classify(detector.arrays["svm"])
    foci = abnormal_foci(scene, tissues)
    lesions = _sort_out(scene, _join_lobes(scene, foci, detector), detector)
    zones = scene.anatomy.zones
    hot = tissues == Tissue.ROI
    tissues[hot] = np.where(zones[hot] == Zone.LUNG, Tissue.LUNG, Tissue.MEDIASTINUM)
    tissues[zones == Zone.WALL] = Tissue.NONE
    for lesion in lesions:
        tissues[tuple(lesion.focus.core.T)] = Tissue.ROI
    return Detection(lesions, regions, tissues)


def abnormal_foci(scene: Scene, tissues: NDArray[np.uint8]) -> list[Focus]:
    return [focus for focus in find_foci(scene, tissues == Tissue.ROI) if not normal_cause(scene, focus)]


def kind_features(focus: Focus, place: Place) -> NDArray[np.float64]:
    """What tells a tumor from a node. The paper uses the first alone."""
    return np.array(
        [
            focus.around[Zone.LUNG],
            min(place.from_airway_mm[0], 70) / 30,
            min(place.from_hilum_mm, 45) / 30,
            np.log(focus.diameter_mm / 20),
            max(-place.from_airway_mm[2] - 30, 0) / 30,
            focus.inside[Zone.INLET],
            1.0,
        ]
    )


def _tumor_odds(scene: Scene, focus: Focus, detector: Model) -> float:
    return float(kind_features(focus, locate(scene, focus)) @ detector.arrays["kinds"])


def _join_lobes(scene: Scene, foci: list[Focus], detector: Model) -> list[Focus]:
    """An uneven or necrotic tumor has several peaks. A node beside it stays apart, by its size and place."""
    apart: list[Focus] = []
    lobes: list[Focus] = []
    for focus in foci:
        if _tumor_odds(scene, focus, detector) < 0:
            apart.append(focus)
            continue
        tree = KDTree(focus.core)
        is_bridged = focus.saddle > max(0.15 * focus.uptake, min(1.3, 0.6 * focus.uptake))
        gaps_mm = [tree.query(other.core, distance_upper_bound=10)[0].min() * STEP_MM for other in lobes]
        if is_bridged and min(gaps_mm, default=np.inf) <= _LOBE_GAP_MM:
            nearest = int(np.argmin(gaps_mm))
            lobes[nearest] = joined(scene, lobes[nearest], focus)
        else:
            lobes.append(focus)
    return lobes + apart


def _sort_out(scene: Scene, foci: list[Focus], detector: Model) -> tuple[Lesion, ...]:
    odds = [_tumor_odds(scene, focus, detector) for focus in foci]
    lesions = []
    for focus, own in zip(foci, odds, strict=True):
        is_tumor = own > (_FIRST_TUMOR_ODDS if own == max(odds) else _FURTHER_TUMOR_ODDS)
        lesions.append(Lesion(TUMOR if is_tumor else NODE, focus, locate(scene, focus)))
    return tuple(sorted(lesions, key=lambda lesion: (lesion.kind != TUMOR, -len(lesion.focus.core))))
