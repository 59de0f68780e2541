"""Measures of a brain's analysis that tests and benchmarks share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cbir_node.analyses.brain.analysis import Brain
from cbir_node.analyses.brain.blocks import modalities_of
from cbir_node.analyses.brain.cohort import Cohort
from cbir_node.analyses.brain.features import anatomy, fitted_regions, pet_features
from cbir_node.analyses.brain.reference_groups import SHIPPED, fitted_norms
from cbir_node.analyses.brain.report import judged
from cbir_node.analyses.brain.working_set import MappedBrain
from cbir_node.domain.case import Blocks, Case
from cbir_node.domain.result import Result
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import gaussian, mean_within
from cbir_node.imaging.volume import Volume
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model, combined
from testkit.heads import LabelledHead

_SCANNERS = {
    "pet": [lambda pet: mean_within(pet, pet > 0, 1.7)],
    "mr": [lambda t1: t1**0.7, lambda t1: t1**1.5, lambda t1: gaussian(t1, 0.5)],
}
"""8 mm more blur for a PET. A flatter and a steeper contrast, and more blur, for a T1."""


def with_scanner_shifts(case: Case) -> Blocks:
    """The features of a lone PET or T1, and in the block `shifts` how they move under other scanners."""
    brain, regions = MappedBrain.of(case.working_set), Brain().regions
    (modality,) = modalities_of(case.descriptors)
    scan, features = brain.t1 or brain.pet, case.descriptors[modality]
    images = (scan.image.with_values(change(scan.image.values)) for change in _SCANNERS[modality])
    changed = [
        anatomy(image, scan.atlas, regions).features
        if brain.t1
        else pet_features(image, scan.atlas, len(regions))
        for image in images
    ]
    return {modality: features, "shifts": (np.stack(changed) - features).reshape(len(changed), -1)}


def search_figures(modality: str, scans: Sequence[Blocks]) -> Model:
    """What a shipped model holds for the search: each feature's mean, spread and mean shifts."""
    cohort = Cohort.of(modality, np.stack([scan[modality] for scan in scans]))
    shifts = np.mean([scan["shifts"] for scan in scans], axis=0).reshape(-1, *cohort.center.shape)
    rest = Model({f"{modality}.scanner_shifts": shifts}, {"topics": {"method": "descriptor", "cases": 0}})
    return combined([cohort.as_model(modality), rest])


@dataclass(frozen=True)
class Refitted(Brain):
    """The brain analysis with other figures in place of the shipped ones, which have seen every real scan."""

    figures: Model = field(kw_only=True)

    def shipped_model(self) -> Model:
        return self.figures


def with_norms_of(modality: str, healthy: Sequence[Result]) -> Brain:
    scans = [result.cases[0].descriptors for result in healthy]
    return Refitted(figures=Model(fitted_norms(modality, SHIPPED, scans, Brain().regions), {}))


def judged_by(brain: Brain, result: Result) -> Result:
    """The result as that analysis would have given it, without mapping the brain again."""
    return judged(result, Model({}, {}), brain.shipped_model(), brain.reference) if result.cases else result


def deviating(result: Result) -> list[str]:
    return [finding.name for finding in result.findings if finding.deviates]


def volume_change(first: Case, second: Case) -> float:
    """The median over the regions."""
    before, after = ({f.name: f.measurements["volume_ml"] for f in case.findings} for case in (first, second))
    return float(np.median([abs(after[name] / before[name] - 1) for name in before]))


def gallery_of(cases: Sequence[Case]) -> Gallery:
    brain = Brain()
    return Gallery.of([brain.embed(brain.shipped_model(), c.descriptors) for c in cases])


def best_match(query: Case, cases: Sequence[Case]) -> int:
    brain, model = Brain(), Brain().shipped_model()
    return int(brain.scores(model, brain.embed(model, query.descriptors), gallery_of(cases)).argmax())


MUSE = {
    "thalamus": {"right": 59, "left": 60},
    "putamen": {"right": 57, "left": 58},
    "hippocampus": {"right": 47, "left": 48},
    "caudate": {"right": 36, "left": 37},
}


def masks(case: Case, head: LabelledHead) -> dict[str, list[tuple[Volume, Volume]]]:
    """For each structure and side: the voxels whose volume the node reports, and the reference's."""
    t1 = MappedBrain.of(case.working_set).t1
    assert t1
    labels, _, member = fitted_regions(t1.image, t1.atlas, Brain().regions)
    found = resample(t1.atlas.with_values(labels * (member >= 0.5)), head.labels.grid)
    number = {region.name: number for number, region in enumerate(Brain().regions, 1)}
    return {
        structure: [
            (
                found.with_values(found.values == number[f"{side} {structure}"]),
                found.with_values(head.labels.values == label),
            )
            for side, label in sides.items()
        ]
        for structure, sides in MUSE.items()
    }


def dice(case: Case, head: LabelledHead) -> dict[str, float]:
    """The mean of both sides."""
    return {
        structure: float(
            np.mean([2 * (a.values & b.values).sum() / (a.values.sum() + b.values.sum()) for a, b in sides])
        )
        for structure, sides in masks(case, head).items()
    }
