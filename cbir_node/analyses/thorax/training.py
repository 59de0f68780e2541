"""Fits the weights of the distance, the scale of the score, and the topics."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbir_node.analyses.contract import Example
from cbir_node.analyses.thorax import similarity
from cbir_node.analyses.thorax.description import BAG
from cbir_node.analyses.thorax.similarity import Floats
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.quality import Indices, at_most, label_array
from cbir_node.retrieval.topics.fitting import FEWEST_PATIENTS, Candidates, train_topics, usable_classes
from cbir_node.retrieval.triplets import learn_weights

_MOST_CASES = 3000
_SITE_STIFFNESS = 1e-2
"""How firmly a site's weights are held to the shipped ones. Its labels are few, and say nothing of side."""
_TOPIC_WEIGHTS = (0.0, 0.05, 0.15, 0.3)
"""Without labels the first is taken: nothing then shows that the topics help."""


class Cases:
    """Embedded examples that can be measured against one another."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = examples
        self.blocks = [similarity.embed_rois(example.descriptors) for example in examples]
        self.patients = np.array([example.patient for example in examples], dtype=np.int64)
        self.labels = usable_classes(label_array([example.label for example in examples]), self.patients)

    def gallery(self, cases: Indices) -> Gallery:
        return Gallery.of([self.blocks[case] for case in cases])

    def matrix(self, weights: Floats, queries: Indices, stored: Indices) -> Floats:
        gallery = self.gallery(stored)
        return np.array([similarity.distances(weights, self.blocks[query], gallery) for query in queries])

    def learn(
        self, cases: Indices, prior: Floats, stiffness: float, twins: ArrayLike | None = None
    ) -> Floats:
        """Learn the distance's weights from some labelled cases."""
        blocks = [self.blocks[case] for case in cases]

        def terms(weights: Floats, one: int, others: Indices) -> Floats:
            return np.array([similarity.terms(weights, blocks[one], blocks[other]) for other in others])

        return learn_weights(terms, self.labels[cases], self.patients[cases], prior, stiffness, twins=twins)


def fit(shipped: Model, examples: Sequence[Example]) -> Model:
    """Fit the weights and the topics on a site's cases.

    Cases with equal labels are similar. Without enough of them, the shipped weights stay.
    """
    cases = Cases(examples)
    own = _weights(shipped, cases, np.arange(len(examples)))
    return with_topics(own, cases, shipped)


def with_topics(own: Model, cases: Cases, shipped: Model) -> Model:
    """Add topics, whose weight is chosen against weights that each fold learns anew from `shipped`."""

    def distances(held_out: Indices, stored: Indices) -> NDArray[np.floating]:
        model = _weights(shipped, cases, stored)
        return np.asarray(
            cases.matrix(model.arrays["weights"], held_out, stored) / model.manifest["unrelated"]
        )

    topics = train_topics(
        [example.descriptors[BAG] for example in cases.examples],
        cases.patients,
        [example.label for example in cases.examples],
        distances,
        candidates=Candidates(weight=_TOPIC_WEIGHTS),
    )
    return Model({**own.arrays, **topics.arrays}, {**own.manifest, **topics.manifest})


def _weights(shipped: Model, cases: Cases, among: Indices) -> Model:
    prior, unrelated = shipped.arrays["weights"], shipped.manifest["unrelated"]
    labelled = at_most(among[cases.labels[among] != ""], _MOST_CASES)
    if (
        len(np.unique(cases.patients[labelled])) < FEWEST_PATIENTS
        or len(np.unique(cases.labels[labelled])) < 2
    ):
        return Model({"weights": prior}, {"weights": "shipped", "unrelated": unrelated})
    weights = cases.learn(labelled, prior, _SITE_STIFFNESS)
    # A site's labels may be as coarse as two outcomes, so they cannot say what is unrelated. The same
    # share of pairs stays above a score of 0 as under the shipped weights.
    sample = at_most(labelled, 500)
    others = cases.patients[sample][:, None] != cases.patients[sample]
    before, after = (cases.matrix(w, sample, sample)[others] for w in (prior, weights))
    related = float(np.clip(np.mean(before < unrelated), 0.02, 0.98))
    manifest = {
        "weights": "learned",
        "labelled": len(labelled),
        "unrelated": float(np.quantile(after, related)),
    }
    return Model({"weights": weights}, manifest)
