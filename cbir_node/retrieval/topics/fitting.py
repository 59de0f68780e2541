"""Fits CCA-PairLDA, and chooses its settings by cross-validation over patients."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbir_node.retrieval.model import Model
from cbir_node.retrieval.quality import Indices, at_most, label_array, patient_splits, precisions
from cbir_node.retrieval.scan import squared_distance_matrix, unit_spread
from cbir_node.retrieval.topics.cca import associate_classes
from cbir_node.retrieval.topics.lda import fit_pair_lda
from cbir_node.retrieval.topics.space import documents_of, pair_mixtures
from cbir_node.retrieval.topics.words import Bag, Vocabulary, fit_vocabulary, word_counts

Distances = Callable[[Indices, Indices], NDArray[np.floating]]
"""An analysis's own distance, 1 - score, from held-out cases (first) to stored ones (second).

Whatever it learns from labels, it learns from the stored ones alone.
"""

FEWEST_PATIENTS = 20
FEWEST_PER_CLASS = 5
"""In patients. A rarer label takes no part in fitting."""

_MOST_CASES = 20_000
_MOST_CASES_TO_CHOOSE = 1_500
_FOLDS = 4
_NEIGHBORS = 10
_APPEARANCE_AXES = 12
_RIDGE = 0.1


@dataclass(frozen=True, slots=True)
class TopicSettings:
    words: int
    topics: int
    alpha: float
    weight: float
    """The topics' share of the analysis's distance."""
    association: float = 0.5
    """The CCA's share of the topic distance. The rest is appearance, without which search only classifies."""


@dataclass(frozen=True, slots=True)
class Candidates:
    """The settings to try. The first of each is taken where there are no labels to choose by."""

    words: tuple[int, ...] = (64, 200)
    topics: tuple[int, ...] = (16, 8)
    alpha: tuple[float, ...] = (0.5, 0.1)
    weight: tuple[float, ...] = (0.1, 0.0, 0.25, 0.5)


def train_topics(
    bags: Sequence[Bag],
    patients: ArrayLike,
    labels: Sequence[str | None],
    distances: Distances,
    *,
    candidates: Candidates | None = None,
    ready_made_words: int | None = None,
) -> Model:
    """Fit the topic part of a model: arrays named `topics.*` and the manifest's entry `topics`.

    With `ready_made_words`, each bag is one column of word numbers below it, and k-means is skipped.
    The manifest's `method` says what the cases allowed: `CCA-PairLDA`, `PairLDA` or `descriptor`.
    """
    candidates = candidates or Candidates()
    if ready_made_words:
        candidates = replace(candidates, words=(ready_made_words,))
    owners = np.asarray(patients, dtype=np.int64)
    cases = at_most(np.flatnonzero([len(bag) for bag in bags]), _MOST_CASES)
    if len(np.unique(owners[cases])) < FEWEST_PATIENTS:
        return Model({}, {"topics": {"method": "descriptor", "cases": len(cases)}})
    classes = np.full(len(bags), "", dtype=label_array(labels).dtype)
    classes[cases] = usable_classes(label_array(labels)[cases], owners[cases])
    corpus = _Corpus(bags, owners, cases, ready_made=bool(ready_made_words))
    settings = TopicSettings(
        candidates.words[0], candidates.topics[0], candidates.alpha[0], candidates.weight[0]
    )
    figures: dict[str, float] = {}
    if (classes != "").any():
        settings, figures = _choose(corpus, classes, distances, candidates)
    return _fit(corpus, classes[cases], settings, figures)


def usable_classes(labels: NDArray[np.str_], patients: NDArray[np.int64]) -> NDArray[np.str_]:
    """Empty the labels that too few patients have, and empty them all unless two classes remain."""
    common = [
        label
        for label in np.unique(labels[labels != ""])
        if len(np.unique(patients[labels == label])) >= FEWEST_PER_CLASS
    ]
    return np.where(np.isin(labels, common) & (len(common) > 1), labels, "")


class _Corpus:
    def __init__(
        self, bags: Sequence[Bag], patients: NDArray[np.int64], cases: Indices, *, ready_made: bool
    ) -> None:
        self.bags, self.patients, self.cases, self._ready_made = bags, patients, cases, ready_made
        self.vocabulary = cache(self._fit_vocabulary)

    def topics(self, cases: Indices, settings: TopicSettings) -> tuple[NDArray[np.float32], ...]:
        """Fit topics on some cases, and return them with the square roots of those cases' mixtures."""
        vocabulary = self.vocabulary(settings.words)
        size = len(vocabulary.centroids) if vocabulary else settings.words
        documents = documents_of(vocabulary, [self.bags[i] for i in cases])
        topic_words = fit_pair_lda(documents, size, settings.topics, settings.alpha)
        return topic_words, np.sqrt(pair_mixtures(word_counts(documents, size), topic_words, settings.alpha))

    def _fit_vocabulary(self, size: int) -> Vocabulary | None:
        if self._ready_made:
            return None
        return fit_vocabulary([self.bags[i] for i in self.cases], self.patients[self.cases], size)


def _fit(
    corpus: _Corpus, classes: NDArray[np.str_], settings: TopicSettings, figures: dict[str, float]
) -> Model:
    topic_words, roots = corpus.topics(corpus.cases, settings)
    arrays: dict[str, NDArray[Any]] = {
        "topics.topic_words": topic_words,
        "topics.center": roots.mean(axis=0),
        "topics.projection": _projection(roots, classes, settings.association),
    }
    if vocabulary := corpus.vocabulary(settings.words):
        arrays |= {"topics.centroids": vocabulary.centroids, "topics.scale": vocabulary.scale}
    facts = {
        "method": "CCA-PairLDA" if (classes != "").any() else "PairLDA",
        "cases": len(classes),
        "labelled": int(np.count_nonzero(classes != "")),
    }
    return Model(arrays, {"topics": asdict(settings) | facts | figures})


def _projection(roots: NDArray[np.float32], classes: NDArray[np.str_], share: float) -> NDArray[np.float32]:
    """Fit the projection from centered roots of mixtures to coordinates.

    The coordinates are the Hellinger appearance, and then the posterior mean of c.
    """
    centered = roots - roots.mean(axis=0)
    parts = [(1 - share, np.linalg.eigh(centered.T @ centered)[1][:, ::-1][:, :_APPEARANCE_AXES])]
    known = classes != ""
    if len(np.unique(classes[known])) > 1:
        source, target = np.split(roots[known], 2, axis=1)
        parts.append(
            (share, associate_classes(source, target, classes[known], _RIDGE).posterior_projection())
        )
    axes = np.hstack([part * np.sqrt(weight) * unit_spread(centered @ part) for weight, part in parts])
    return np.asarray(axes * unit_spread(centered @ axes), dtype=np.float32)


def _choose(
    corpus: _Corpus, classes: NDArray[np.str_], distances: Distances, candidates: Candidates
) -> tuple[TopicSettings, dict[str, float]]:
    """Choose the topics that rank best alone, then the weight that best helps the analysis's distance.

    Words and topics see no label, so they are fitted once per candidate. The CCA is fitted per fold.
    """
    cases = at_most(np.flatnonzero(classes != ""), _MOST_CASES_TO_CHOOSE)
    known = classes[cases]
    splits = list(patient_splits(corpus.patients[cases], _FOLDS))

    def precision(by_fold: Sequence[NDArray[np.floating]]) -> NDArray[np.float64]:
        folds = zip(by_fold, splits, strict=True)
        return np.concatenate(
            [precisions(d, known[held], known[kept], _NEIGHBORS) for d, (kept, held) in folds]
        )

    def topic_distances(settings: TopicSettings) -> list[NDArray[np.float32]]:
        roots = corpus.topics(cases, settings)[1]
        spaces = [roots @ _projection(roots[kept], known[kept], settings.association) for kept, _ in splits]
        return [
            squared_distance_matrix(x[held], x[kept]) for x, (kept, held) in zip(spaces, splits, strict=True)
        ]

    grid = product(candidates.words, candidates.topics, candidates.alpha)
    tried = ((s, topic_distances(s)) for s in (TopicSettings(*point, weight=0.0) for point in grid))
    settings, by_topics = max(tried, key=lambda pair: precision(pair[1]).mean())
    own = [distances(cases[held], cases[kept]) for kept, held in splits]
    blended = {
        weight: precision([(1 - weight) * a + weight * b for a, b in zip(own, by_topics, strict=True)])
        for weight in {0.0, *candidates.weight}
    }
    weight = surely_best({weight: blended[weight] for weight in candidates.weight})
    figures = {
        "precision_of_topics": precision(by_topics).mean(),
        "precision_without_topics": blended[0.0].mean(),
        "precision": blended[weight].mean(),
    }
    return replace(settings, weight=weight), {name: round(float(x), 4) for name, x in figures.items()}


def surely_best(trials: dict[float, NDArray[np.float64]]) -> float:
    """Choose the first setting, unless another beats it, query by query, by more than one standard error."""
    default = next(iter(trials))

    def sure_gain(setting: float) -> float:
        gains = trials[setting] - trials[default]
        return float(gains.mean() - gains.std() / np.sqrt(len(gains)))

    return max(trials, key=sure_gain)
