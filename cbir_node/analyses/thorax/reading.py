"""One PET-CT read from end to end: tumors, nodes and distant foci, with their descriptors."""

from collections.abc import Callable
from dataclasses import dataclass

from cbir_node.analyses.chest.body import coarse_body
from cbir_node.analyses.thorax.delineation import delineate_within
from cbir_node.analyses.thorax.description import describe
from cbir_node.analyses.thorax.detection import Detection, Lesion, detect
from cbir_node.analyses.thorax.distant import find_hot_spots
from cbir_node.analyses.thorax.findings import focus_finding, lesion_finding, outline
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.analyses.thorax.trunk import Trunk, survey_trunk
from cbir_node.domain.case import Blocks
from cbir_node.domain.finding import Finding
from cbir_node.imaging.cores import both, in_parallel
from cbir_node.imaging.volume import Volume
from cbir_node.retrieval.model import Model


@dataclass(frozen=True, slots=True, eq=False)
class Reading:
    scene: Scene
    trunk: Trunk
    detection: Detection
    findings: tuple[Finding, ...]
    """Tumors, then nodes, then foci."""
    outlines: tuple[Volume, ...]
    """One for each finding, on the PET's own voxels."""

    @property
    def descriptors(self) -> Blocks:
        return describe(self.scene, self.detection, self.findings, self.outlines)


def read(
    scene: Scene,
    hu: Volume,
    detector: Model,
    is_dismissed: Callable[[Volume], bool] | None = None,
    body: Volume | None = None,
) -> Reading:
    """Find, outline and measure everything but what a reader has dismissed.

    `hu` is the CT at its own resolution, and `body` its `coarse_body` if that is at hand.
    """
    dismissed = []

    def is_false(mask: Volume) -> bool:
        if is_dismissed and is_dismissed(mask):
            dismissed.append(mask)
            return True
        return False

    def survey() -> Trunk:
        return survey_trunk(scene, body or coarse_body(hu))

    def measured(lesion: Lesion) -> tuple[Volume, Finding]:
        mask = outline(scene, lesion.focus)
        return mask, lesion_finding(scene, hu, lesion, mask)

    is_false_focus = (lambda focus: is_false(outline(scene, focus))) if is_dismissed else None

    def found() -> tuple[Detection, list[tuple[Volume, Finding]]]:
        detection = detect(scene, detector, is_false_focus)
        return detection, in_parallel(measured, detection.lesions)

    in_thorax, trunk = both(found, survey)
    detection, lesions = in_thorax
    outlines, findings = [mask for mask, _ in lesions], [finding for _, finding in lesions]
    # A dismissed lesion must not come back as a focus.
    for spot in find_hot_spots(scene, trunk, [*outlines, *dismissed]):
        mask = delineate_within(scene.pet, spot.territory, spot.peak_mm[None])
        if not is_false(mask):
            outlines.append(mask)
            findings.append(focus_finding(scene, spot, mask))
    return Reading(scene, trunk, detection, tuple(findings), tuple(outlines))
