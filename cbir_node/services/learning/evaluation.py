"""How often similar cases share the query's label, by cross-validation over the site's own patients."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.contract import Analysis
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.preferences import PREFERENCES
from cbir_node.retrieval.provenance import is_shaped_by_labels
from cbir_node.retrieval.quality import ClassQuality, at_most, label_array, patient_splits, quality_by_class
from cbir_node.retrieval.trust import LONGEST, HeldOutList, tally
from cbir_node.services.learning.cohort import Member, load_cohort, neighbors
from cbir_node.services.learning.training import LEAST_PATIENTS
from cbir_node.services.node import Node
from cbir_node.store.queries import evaluations

LIST = 5
DEPTH = LONGEST
OVERALL = "all classes"
_FOLDS = 4
_MOST_QUERIES = 4000


@dataclass(frozen=True, slots=True, eq=False)
class MethodQuality:
    by_class: dict[str, ClassQuality]
    """At `LIST`, with `OVERALL` last."""
    precision_curve: NDArray[np.float64]
    recall_curve: NDArray[np.float64]
    """Both for lists of 1 to `DEPTH`."""
    lists: Sequence[HeldOutList]


@dataclass(frozen=True, slots=True, eq=False)
class Evaluation:
    analysis: str
    patients: int
    with_labels: MethodQuality
    without_labels: MethodQuality


def evaluate(node: Node, name: str) -> Evaluation | None:
    """Measure the ranking, and store for the lookup page how far the labels in its lists can be trusted.

    Each fold is ranked by a model that was fitted, as `train` does it, on the other folds alone.
    Gives None where too few patients have labels.
    """
    analysis, live = node.analyses[name], node.index.model(name)
    members = load_cohort(node, analysis, all_findings=PREFERENCES in live.manifest)
    labelled = [member for member in members if member.example.label]
    patients = len({member.example.patient for member in labelled})
    if patients < LEAST_PATIENTS or len({member.example.label for member in labelled}) < 2:
        _save_trust(node, name, live, [])
        return None
    with_labels, without = (
        _quality(node, analysis, members, labelled, use_labels=use) for use in (True, False)
    )
    if is_shaped_by_labels(live, analysis.shipped_model()):
        lists = with_labels.lists
    else:
        # This model has seen no label, so it can be measured itself, with each query's patient left out.
        queries = [labelled[place] for place in at_most(np.arange(len(labelled)), _MOST_QUERIES)]
        lists = _held_out_lists(node, analysis, live, queries, labelled)
    _save_trust(node, name, live, lists)
    return Evaluation(name, patients, with_labels, without)


def _save_trust(node: Node, name: str, live: Model, lists: Sequence[HeldOutList]) -> None:
    counts = tally(lists)
    with node.database.writing() as session:
        evaluations.save(session, name, live.version, counts)


def _held_out_lists(
    node: Node,
    analysis: Analysis,
    model: Model,
    queries: Sequence[Member],
    stored: Sequence[Member],
) -> list[HeldOutList]:
    """Rank labelled queries among labelled cases, and keep the labels of each list."""
    return [
        HeldOutList(query.example.patient, query.label, [other.label for other in found])
        for query, found in zip(
            queries, neighbors(node, analysis, model, queries, stored, DEPTH), strict=True
        )
    ]


def _quality(
    node: Node, analysis: Analysis, members: Sequence[Member], labelled: Sequence[Member], *, use_labels: bool
) -> MethodQuality:
    """Cross-validate over patients. An empty place in a list counts as a miss."""
    lists: list[HeldOutList] = []
    relevant, stored_patients = [], []
    for training, held_out in patient_splits([member.example.patient for member in labelled], _FOLDS):
        hidden = {labelled[place].example.patient for place in held_out}
        seen = [m if use_labels else m.unlabelled for m in members if m.example.patient not in hidden]
        model = analysis.fit([member.example for member in seen])
        stored = [labelled[place] for place in training]
        queries = [labelled[place] for place in at_most(held_out, _MOST_QUERIES // _FOLDS)]
        lists += _held_out_lists(node, analysis, model, queries, stored)
        # A list names each patient once, so recall and chance count patients too.
        counts = Counter(label for _, label in {(member.example.patient, member.label) for member in stored})
        relevant += [counts[query.label] for query in queries]
        stored_patients += [counts.total()] * len(queries)
    hits = np.zeros((len(lists), DEPTH), np.bool_)
    for row, one in zip(hits, lists, strict=True):
        row[: len(one.labels)] = [label == one.own_label for label in one.labels]
    cumulative = np.cumsum(hits, axis=1)
    listed = np.minimum.outer(stored_patients, np.arange(1, DEPTH + 1))
    patients = [one.patient for one in lists]
    counted = (patients, cumulative[:, LIST - 1], listed[:, LIST - 1], relevant, stored_patients)
    by_class = quality_by_class(label_array([one.own_label for one in lists]), *counted)
    by_class |= quality_by_class(label_array([OVERALL] * len(lists)), *counted)
    recall = cumulative / np.maximum(relevant, 1)[:, None]
    return MethodQuality(by_class, (cumulative / listed).mean(axis=0), recall.mean(axis=0), lists)
