"""Marked lesions, each described and ranked by the lesion analysis's own code, beside its peers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.retrieval.dinov2 import embed_crop, lesion_crop
from cbir_node.analyses.contract import Example
from cbir_node.analyses.lesion import outline, similarity, texture, training
from cbir_node.analyses.lesion.description import describe
from cbir_node.analyses.lesion.section import section_of, widest_slice
from cbir_node.analyses.nodule import description as rays
from cbir_node.analyses.nodule.analysis import Nodule
from cbir_node.domain.case import Blocks
from cbir_node.retrieval.quality import label_array
from cbir_node.retrieval.scan import squared_distance_matrix, unit_spread
from cbir_node.retrieval.topics.classes import fit_classes, with_classes
from testkit.folds import (
    Entry,
    Method,
    Rankings,
    all_listed,
    as_examples,
    rank_by_fold,
    rank_entries_by_fold,
    search,
)
from testkit.outlined_lesions import Marked, calipers_mm, read_marked
from testkit.paper_methods import paper_methods

Describe = Callable[[Marked], Blocks]
Scores = NDArray[np.floating]

_FEATURES_PER_ZONE = 32


def _outlined(lesion: Marked) -> Blocks:
    return describe(lesion.image, lesion.mask, lesion.modality, "")


def _from_calipers(lesion: Marked) -> Blocks:
    """The reader's outline gives the ends of the long axis, and nothing else."""
    mask = outline.from_calipers(lesion.image, calipers_mm(lesion.image, lesion.mask), lesion.modality)
    return _outlined(replace(lesion, mask=mask))


def _bag(lesion: Marked) -> Blocks:
    """The node's local features, each with its zone, for the paper's k-means."""
    features = texture.local_features(
        texture.close_view(*section_of(lesion.image, lesion.mask, lesion.modality))
    )
    zones = np.repeat(np.eye(len(features), dtype=np.float32), _FEATURES_PER_ZONE, axis=0)
    some = features[:, :: features.shape[1] // _FEATURES_PER_ZONE]
    return {"bag": np.hstack([some.reshape(len(zones), -1), zones])}


def _by_dinov2(lesion: Marked) -> Blocks:
    return {"unit": embed_crop(lesion_crop(lesion))}


def _by_rays(lesion: Marked) -> Blocks:
    inside = widest_slice(lesion.image, lesion.mask)[1]
    return rays.describe(lesion.image, inside.grid.to_patient(np.argwhere(inside.values).mean(axis=0)))


def _trained(
    stored: Sequence[Example], queries: Sequence[Blocks], *, labels: bool = True, topics: bool = True
) -> Scores:
    examples = stored if labels else [replace(example, label=None) for example in stored]
    return search(similarity, training.fit(examples, training.TOPICS if topics else None), stored, queries)


def _untrained(stored: Sequence[Example], queries: Sequence[Blocks]) -> Scores:
    return search(similarity, similarity.shipped_model(), stored, queries)


def _as_nodules(stored: Sequence[Example], queries: Sequence[Blocks]) -> Scores:
    """The shipped nodule analysis. Its networks were trained on these nodules, which favors it."""
    return search(Nodule(), Nodule().shipped_model(), stored, queries)


def _cosine(stored: Sequence[Example], queries: Sequence[Blocks], *, labels: bool = False) -> Scores:
    """With labels, the embeddings get the same classes as the node's own descriptor, at the same share."""
    points = np.vstack([case["unit"] for case in (*(example.descriptors for example in stored), *queries)])
    points = (points - points[: len(stored)].mean(axis=0)) * unit_spread(points[: len(stored)])
    if labels:
        classes = label_array([example.label for example in stored])
        model = fit_classes(points[: len(stored)], classes, np.array([example.patient for example in stored]))
        points = with_classes(model, points, points)
    return all_listed(-squared_distance_matrix(points[len(stored) :], points[: len(stored)]))


@cache
def _entries(folder: Path, how: Describe) -> list[Entry]:
    return [Entry(one.key, one.patient, one.fold, one.label, how(one)) for one in read_marked(folder)]


def _ranked(method: Method, how: Describe, folder: Path) -> Rankings:
    described = _entries(folder, how)
    return rank_by_fold(described, method, len(described))


def _calipers_among_outlines(folder: Path) -> Rankings:
    """The query has calipers alone, and the stored lesions have their outlines."""
    by_key = {entry.key: entry for entry in _entries(folder, _outlined)}

    def score(stored: Sequence[Entry], queries: Sequence[Blocks]) -> Scores:
        return _trained(as_examples([by_key[entry.key] for entry in stored]), queries)

    return rank_entries_by_fold(_entries(folder, _from_calipers), score, len(by_key))


def _one_fold_trained(folder: Path) -> Rankings:
    """`train` sees one stored fold, and the other stored lesions arrive after it."""

    def score(stored: Sequence[Entry], queries: Sequence[Blocks]) -> Scores:
        model = training.fit(as_examples([entry for entry in stored if entry.fold == stored[0].fold]))
        return search(similarity, model, as_examples(stored), queries)

    return rank_entries_by_fold(_entries(folder, _outlined), score, len(_entries(folder, _outlined)))


METHODS: dict[str, Callable[[Path], Rankings]] = {
    "default": partial(_ranked, _trained, _outlined),
    "no-topics": partial(_ranked, partial(_trained, topics=False), _outlined),
    "no-labels": partial(_ranked, partial(_trained, labels=False), _outlined),
    "no-labels-no-topics": partial(_ranked, partial(_trained, labels=False, topics=False), _outlined),
    "untrained": partial(_ranked, _untrained, _outlined),
    "one-fold-trained": _one_fold_trained,
    "calipers": partial(_ranked, _trained, _from_calipers),
    "calipers-among-outlines": _calipers_among_outlines,
    "dinov2": partial(_ranked, _cosine, _by_dinov2),
    "dinov2-labels": partial(_ranked, partial(_cosine, labels=True), _by_dinov2),
    "nodule-analysis": partial(_ranked, _as_nodules, _by_rays),
    **{name: partial(_ranked, method, _bag) for name, method in paper_methods("bag").items()},
}


def rank(folder: Path, method: str) -> Rankings:
    return METHODS[method](folder)
