"""Nodule retrieval: the product, its parts, DINOv2, and the comparison of Zhang et al."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.contract import Example
from cbir_node.analyses.nodule.analysis import Nodule
from cbir_node.analyses.nodule.description import local_features
from cbir_node.analyses.nodule.ratings import with_networks
from cbir_node.analyses.nodule.training import fit_label_axes
from cbir_node.domain.case import Blocks
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.ranking import Ranker
from testkit.folds import Method, Rankings, all_listed, as_examples, rank_by_fold, rank_entries_by_fold
from testkit.nodule_patches import Patch, read_patches
from testkit.paper_methods import paper_methods
from testkit.sift import dense_sift
from training.nodule.fit_model import Raters, fit_model, fit_raters

_SHIFT_MM = 1.5
_FORCED = 0.25
"""The topics' weight in the methods that overrule training, to show what topics add."""

_patches = cache(read_patches)
_raters = cache(fit_raters)


def _product(
    stored: Sequence[Patch],
    queries: Sequence[Blocks],
    *,
    labels: bool = True,
    label_axes: bool = False,
    ratings: bool = True,
    topics: str = "chosen",
) -> NDArray[np.float32]:
    """A query is described by all networks, and a stored case by those that never saw its patient."""
    analysis = Nodule()
    raters = _raters(tuple(stored)) if ratings else Raters([], {})
    stored = [patch if labels else replace(patch, label=None) for patch in stored]
    model = fit_model(stored, raters)
    if label_axes:
        model = fit_label_axes(model, as_examples(stored), raters.unbiased_logits(stored))
    if topics == "forced":
        model = Model(
            model.arrays, {**model.manifest, "topics": {**model.manifest["topics"], "weight": _FORCED}}
        )
    embedded = [
        analysis.embed(with_networks(model, raters.unbiased(p.patient)), p.descriptors) for p in stored
    ]
    ranker, gallery = Ranker(analysis, model, by_topics=topics == "alone"), Gallery.of(embedded)
    return np.stack([ranker.scores(ranker.embed(query), gallery) for query in queries])


def _by_product(folder: Path, shift_mm: float = 0.0, **options: bool | str) -> Rankings:
    return rank_entries_by_fold(_patches(folder, shift_mm), partial(_product, **options))


def _by_bags(describe: Callable[[Patch], NDArray[np.float32]], method: Method, folder: Path) -> Rankings:
    return rank_by_fold([replace(p, descriptors={"bag": describe(p)}) for p in _patches(folder, 0.0)], method)


def _by_dinov2(folder: Path) -> Rankings:
    def cosine(stored: Sequence[Example], queries: Sequence[Blocks]) -> NDArray[np.float32]:
        return all_listed(
            np.stack([query["unit"] for query in queries])
            @ np.stack([e.descriptors["unit"] for e in stored]).T
        )

    vectors = np.load(folder / "dinov2-small.npy").astype(np.float32)
    pairs = zip(_patches(folder, 0.0), vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True)
    return rank_by_fold([replace(patch, descriptors={"unit": unit}) for patch, unit in pairs], cosine)


_BAGS: dict[str, Callable[[Patch], NDArray[np.float32]]] = {
    "": cache(lambda patch: dense_sift(patch.hu)),
    "rays-": lambda patch: local_features(patch.descriptors["rays"]),
}

METHODS: dict[str, Callable[[Path], Rankings]] = {
    "default": _by_product,
    "label-axes": partial(_by_product, label_axes=True),
    "shifted": partial(_by_product, shift_mm=_SHIFT_MM),
    "forced-topics": partial(_by_product, topics="forced"),
    "no-labels": partial(_by_product, labels=False),
    "no-ratings": partial(_by_product, ratings=False),
    "no-ratings-forced-topics": partial(_by_product, ratings=False, topics="forced"),
    "no-ratings-no-labels": partial(_by_product, ratings=False, labels=False),
    "topics-alone": partial(_by_product, ratings=False, topics="alone"),
    "dinov2": _by_dinov2,
    **{
        prefix + name: partial(_by_bags, describe, method)
        for prefix, describe in _BAGS.items()
        for name, method in paper_methods("bag").items()
    },
}


def rank(folder: Path, method: str) -> Rankings:
    return METHODS[method](folder)
