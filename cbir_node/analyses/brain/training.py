"""A site's search model: its cohort, the regions that tell its labels apart, and topics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.brain import similarity
from cbir_node.analyses.brain.blocks import MODALITIES, modalities_of
from cbir_node.analyses.brain.cohort import LARGEST_Z, Cohort, Features
from cbir_node.analyses.brain.metric import Metric
from cbir_node.analyses.brain.regions import Region, opposites
from cbir_node.analyses.contract import Example
from cbir_node.retrieval.model import Model, combined
from cbir_node.retrieval.quality import Indices, label_array
from cbir_node.retrieval.topics.fitting import Candidates, train_topics, usable_classes

_TOPICS = Candidates(topics=(12, 6), alpha=(0.5,), weight=(0.05, 0.0, 0.15))
_EMPHASIS = 2.0
"""A feature that parts the labels as well as the average one counts 1 + this times one that does not."""


@dataclass(frozen=True, slots=True, eq=False)
class _Scans:
    """The examples that have one modality."""

    modality: str
    features: Features
    patients: NDArray[np.int64]
    labels: NDArray[np.str_]

    def model(self, cases: Indices, regions: tuple[Region, ...]) -> Model:
        cohort = Cohort.of(self.modality, self.features[cases])
        parts = [cohort.as_model(self.modality)]
        labels = usable_classes(self.labels[cases], self.patients[cases])
        if (known := labels != "").any():
            emphasis = _emphasis(cohort, self.features[cases[known]], labels[known], regions)
            parts.append(Model({f"{self.modality}.emphasis": emphasis}, {}))
        return combined(parts)


def fit(examples: Sequence[Example], shipped: Model, regions: tuple[Region, ...]) -> Model:
    """Fit each modality's cohort, and the topics, on a site's cases.

    Each scan of a pair is a document of its own, so that a lone MR or PET finds its like in a pair.
    """
    groups = [group for modality in MODALITIES if (group := _scans(examples, modality))]
    parts, bags = [], []
    for group in groups:
        parts.append(group.model(np.arange(len(group.features)), regions))
        cohort = Cohort.of(group.modality, group.features)
        bags += [similarity.bag_of_words(cohort, group.modality, features) for features in group.features]
    starts = np.cumsum([0, *(len(group.features) for group in groups)])

    def distances(held: Indices, kept: Indices) -> NDArray[np.float32]:
        result = np.full((len(held), len(kept)), 1 - similarity.NOTHING_SHARED, np.float32)
        for group, start, stop in zip(groups, starts, starts[1:], strict=False):
            rows, columns = (np.flatnonzero((start <= cases) & (cases < stop)) for cases in (held, kept))
            if len(rows) and len(columns):
                queries, stored = held[rows] - start, kept[columns] - start
                metric = Metric.of(
                    group.modality, group.features[0], group.model(stored, regions), shipped, regions
                )
                result[np.ix_(rows, columns)] = metric.distances(
                    group.features[queries], group.features[stored]
                )
        return result

    patients = [patient for group in groups for patient in group.patients]
    labels = [str(label) or None for group in groups for label in group.labels]
    words = similarity.vocabulary_size(len(regions))
    parts.append(train_topics(bags, patients, labels, distances, candidates=_TOPICS, ready_made_words=words))
    return combined(parts)


def _scans(examples: Sequence[Example], modality: str) -> _Scans | None:
    own = [example for example in examples if modality in modalities_of(example.descriptors)]
    if not own:
        return None
    features = np.stack([example.descriptors[modality] for example in own])
    patients = np.array([example.patient for example in own], np.int64)
    return _Scans(modality, features, patients, label_array([example.label for example in own]))


def _emphasis(
    cohort: Cohort, features: Features, labels: NDArray[np.str_], regions: tuple[Region, ...]
) -> Features:
    """Compute a factor for each feature's weight, by how far the labels' means lie apart, on both sides."""
    z = np.clip(cohort.z_scores(features), -LARGEST_Z, LARGEST_Z)
    apart = np.var([z[labels == label].mean(axis=0) for label in np.unique(labels)], axis=0)
    apart += apart[opposites(regions)]
    squares = 1 + _EMPHASIS * apart / max(apart.mean(), 1e-9)
    return np.asarray(np.sqrt(squares / np.average(squares, weights=cohort.weights**2)), np.float32)
