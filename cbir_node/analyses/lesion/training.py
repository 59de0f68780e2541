"""Fits a site's model of marked lesions, with one part for each group that has enough patients."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cbir_node.analyses.contract import Example
from cbir_node.analyses.lesion.description import group_of
from cbir_node.analyses.lesion.similarity import appearance, fit_appearance, searched, shipped_model
from cbir_node.analyses.lesion.texture import WORDS
from cbir_node.analyses.sampling import sampled
from cbir_node.retrieval.model import Model, combined
from cbir_node.retrieval.parts import joined
from cbir_node.retrieval.provenance import with_label_count
from cbir_node.retrieval.quality import label_array
from cbir_node.retrieval.scan import squared_distance_matrix
from cbir_node.retrieval.topics.classes import fit_classes
from cbir_node.retrieval.topics.fitting import FEWEST_PATIENTS, Candidates, train_topics, usable_classes

TOPICS = Candidates(topics=(16,), alpha=(0.1,), weight=(0.1, 0.0, 0.25))

_MOST_CASES = 5_000
"""Of a group's labelled cases, and of its others."""


def fit(examples: Sequence[Example], topics: Candidates | None = TOPICS) -> Model:
    """Fit each group to its own cases and labels alone. A small group keeps the shipped model."""
    groups = defaultdict(list)
    for example in examples:
        groups[group_of(example.descriptors)].append(example)
    parts = {
        group: _fit_group(sampled(members, _MOST_CASES), topics)
        for group, members in groups.items()
        if len({member.patient for member in members}) >= FEWEST_PATIENTS
    }
    return joined(shipped_model(), parts) if parts else shipped_model()


def _fit_group(examples: Sequence[Example], candidates: Candidates | None) -> Model:
    """Fit the appearance, the topics, and the classes if enough patients have a label."""
    cases = [example.descriptors for example in examples]
    patients, labels = np.array([one.patient for one in examples]), [one.label for one in examples]
    model = fit_appearance(cases)
    look = appearance(model, cases)
    if candidates:
        bags, vectors = [case["words"] for case in cases], searched(look)
        topics = train_topics(
            bags,
            patients,
            labels,
            lambda held_out, stored: squared_distance_matrix(vectors[held_out], vectors[stored]),
            candidates=candidates,
            ready_made_words=WORDS,
        )
        model = combined([model, topics])
    classes = usable_classes(label_array(labels), patients)
    known = classes != ""
    if len(np.unique(patients[known])) >= FEWEST_PATIENTS:
        model = combined([model, fit_classes(look[known], classes[known], patients[known])])
    return with_label_count(model, int(known.sum()))
