"""Fits the shipped thorax detector and model, and a detector without each real chest, for `evaluate`.

python -m training.thorax.fit WORK
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import LinearSVC

from cbir_node.analyses.contract import Example
from cbir_node.analyses.thorax.analysis import MODEL
from cbir_node.analyses.thorax.anatomy import Zone
from cbir_node.analyses.thorax.description import ROI_FEATURES
from cbir_node.analyses.thorax.detection import DETECTOR
from cbir_node.analyses.thorax.reading import read
from cbir_node.analyses.thorax.regions import Regions, Tissue, find_regions
from cbir_node.analyses.thorax.rings import BINS
from cbir_node.analyses.thorax.scene import Scene
from cbir_node.analyses.thorax.training import Cases, with_topics
from cbir_node.demo.phantoms.chest_study import ChestStudy, Lesion
from cbir_node.imaging.resampling import resample
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.quality import at_most
from testkit.chests import scene_of
from testkit.parallel import in_parallel
from testkit.real_chests import SEEN
from testkit.thorax_cohort import FITTING, Entry, cohort
from training.thorax.crowds import crowded_cohort, fit_networks, lesson_from

PRIOR = np.concatenate(
    [
        [2, 2, 2, 2, 2, 2, 1, 0.3, 0.3, 2, 2, 2, 0.3, 0.3, 0.3, 0.3],
        np.full(BINS, 0.03),
        np.full(ROI_FEATURES - BINS, 0.1),
        np.full(ROI_FEATURES, 0.02),
        [0.5, 0.5],
    ],
    dtype=np.float32,
)
"""Where learning starts, in the order of `similarity.WEIGHTS`: side, site and nodal pattern decide the
stage and count most; then the tumor's looks; then the nodes' looks."""
_STIFFNESS = 0.02
_SVM_STUDIES = 72
_REGIONS_PER_CLASS = 150


@dataclass(frozen=True, slots=True, eq=False)
class Seen:
    """A study of the cohort as the detector gets it."""

    entry: Entry
    scene: Scene
    lesions: tuple[Lesion, ...]


def see(entry: Entry) -> Seen:
    return seen_in(entry, entry.make())


def seen_in(entry: Entry, study: ChestStudy) -> Seen:
    return Seen(entry, scene_of(study.ct, study.pet), study.lesions)


def fitting_cohort() -> list[Entry]:
    return cohort(FITTING, per_pattern=6, normals=0)


def region_samples(seen: Seen, regions: Regions) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Some regions and their true classes. Hot organs are left out: no mean tells them from a lesion."""
    scene, zones = seen.scene, seen.scene.anatomy.zones
    in_lesion, hot = np.zeros((2, *zones.shape), dtype=bool)
    for lesion in seen.lesions:
        inside = resample(lesion.mask, scene.anatomy.ct.grid).values
        in_lesion |= inside
        hot |= inside & (scene.uptake > 0.7 * scene.uptake[inside].max(initial=0))
    clear = (regions.means(in_lesion) == 0) & (regions.means(scene.uptake) < 1.5)
    members = {
        Tissue.LUNG: clear & (regions.means(zones == Zone.LUNG) > 0.9) & (regions.means(scene.uptake) < 1),
        Tissue.MEDIASTINUM: clear
        & (regions.means((zones == Zone.MEDIASTINUM) | (zones == Zone.HEART)) > 0.9),
        Tissue.ROI: regions.means(hot) > 0.5,
    }
    rng = np.random.default_rng(0)
    samples = [rng.permutation(np.flatnonzero(members[tissue]))[:_REGIONS_PER_CLASS] for tissue in members]
    return np.concatenate(samples), np.repeat(list(members), [len(sample) for sample in samples])


def fit_svm(
    features: Sequence[NDArray[np.floating]], classes: Sequence[NDArray[np.intp]], roi_weight: float
) -> NDArray[np.float32]:
    """One-versus-all. Each study's ROIs weigh alike, or the large, hot tumors would set the border."""
    weights = [
        np.where(each == Tissue.ROI, roi_weight * _REGIONS_PER_CLASS / max(np.sum(each == Tissue.ROI), 1), 1)
        for each in classes
    ]
    svm = LinearSVC(C=0.1, dual=False).fit(
        np.concatenate(features), np.concatenate(classes), np.concatenate(weights)
    )
    return np.column_stack([svm.coef_, svm.intercept_]).astype(np.float32)


def _regions_of(entry: Entry) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    seen = see(entry)
    regions = find_regions(seen.scene)
    rows, classes = region_samples(seen, regions)
    return regions.features[rows], classes


def fit_detectors(work: Path) -> None:
    features, classes = zip(
        *in_parallel("Regions", _regions_of, fitting_cohort()[:_SVM_STUDIES]), strict=True
    )
    # As in the paper, a spurious ROI costs less than a missed one. Later rules remove it.
    svm = fit_svm(features, classes, 150)
    lessons = in_parallel("Crowded chests", lesson_from, crowded_cohort(), svm)
    left_out = [None, *SEEN]
    folds = [[lesson for lesson in lessons if name is None or lesson.real != name] for name in left_out]
    for name, fold, networks in zip(
        left_out, folds, in_parallel("Networks", fit_networks, folds), strict=True
    ):
        real = sorted({lesson.real for lesson in fold if lesson.real})
        manifest = {"fitted_on": ["synthetic chests", *real], "studies": len(fold)}
        Model({"svm": svm, **networks}, manifest).save(detector_folder(work, name))


def detector_folder(work: Path, real: str | None) -> Path:
    """Of the detector that has not seen this real chest. The shipped one has seen no synthetic test chest."""
    return work / "detectors" / real if real else DETECTOR


def example(entry: Entry) -> Example | None:
    study = entry.make()
    reading = read(scene_of(study.ct, study.pet), study.ct, Model.load(DETECTOR))
    return Example(reading.descriptors, entry.number, entry.label) if reading.findings else None


def twins(patients: NDArray[np.int64]) -> NDArray[np.intp]:
    """Each case's repeat scan, or -1."""
    same = (patients[:, None] == patients) & ~np.eye(len(patients), dtype=bool)
    return np.where(same.any(axis=1), same.argmax(axis=1), -1)


def unrelated_distance(cases: Cases, weights: NDArray[np.float32]) -> float:
    """Find the distance at which two studies count as unrelated.

    It lies just beyond the pairs that differ in only one of side, site and nodes, which are a quarter.
    """
    sample = at_most(np.arange(len(cases.labels)), 500)
    labels, patients = cases.labels[sample], cases.patients[sample]
    unrelated = (labels[:, None] != labels) & (patients[:, None] != patients)
    return float(np.percentile(cases.matrix(weights, sample, sample)[unrelated], 30))


def fit_model(examples: Sequence[Example]) -> Model:
    cases, everyone = Cases(examples), np.arange(len(examples))
    weights = cases.learn(everyone, PRIOR, _STIFFNESS, twins(cases.patients))
    manifest = {"fitted_on": ["synthetic chests"], "studies": len(examples), "weights": "shipped"}
    own = Model({"weights": weights}, manifest | {"unrelated": unrelated_distance(cases, weights)})
    return with_topics(own, cases, own)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    fit_detectors(parser.parse_args().work)
    entries = fitting_cohort()
    again = [entry.again() for entry in entries[: len(entries) // 2]]
    fit_model(list(filter(None, in_parallel("Describing", example, [*entries, *again])))).save(MODEL)


if __name__ == "__main__":
    main()
