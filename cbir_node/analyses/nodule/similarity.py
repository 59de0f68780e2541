"""The distance between two nodules: predicted ratings, appearance and topics in one vector."""

from collections.abc import Sequence
from functools import lru_cache

import numba
import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.contract import Example
from cbir_node.analyses.nodule.description import appearance, local_features
from cbir_node.analyses.nodule.ratings import (
    networks_of,
    predict_ratings,
    rating_steps,
    rating_variance,
    with_networks,
)
from cbir_node.analyses.nodule.rays import Floats
from cbir_node.domain.case import Blocks
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.label_axes import with_label_axes
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.quality import at_most, label_array
from cbir_node.retrieval.scan import squared_distance_matrix, squared_distances, unit_spread
from cbir_node.retrieval.topics.fitting import FEWEST_PATIENTS, Candidates, train_topics, usable_classes
from cbir_node.retrieval.topics.space import COORDINATES, topic_weight, topics_of_many

_MOST_CASES = 20_000
_CANDIDATES = Candidates(weight=(0.0, 0.1, 0.25, 0.5))
"""Topics must earn their weight: unasked, they make the neighbors' ratings agree less."""
_AXES = 24
_BATCH = 256
_APPEARANCE_SHARE = 0.7
_DOUBT_WEIGHT = 0.4
_NEARLY_IDENTICAL = np.float32(0.003)


def embed_many(model: Model, cases: Sequence[Blocks]) -> list[Blocks]:
    """Turn each nodule's rays into one vector, and the doubt about its predicted ratings."""
    embedded: list[Blocks] = []
    for start in range(0, len(cases), _BATCH):
        batch = cases[start : start + _BATCH]
        blocks = _embedded(model, _rays(batch), _logits(model, batch))
        embedded += [{name: rows[i : i + 1] for name, rows in blocks.items()} for i in range(len(batch))]
    return embedded


def with_ratings(model: Model, cases: Sequence[Blocks]) -> list[Blocks]:
    """Add the predicted ratings to each nodule's descriptors. Any model with the same networks reads them."""
    name = _ratings_block(model)
    return [{**case, name: logits} for case, logits in zip(cases, _logits(model, cases), strict=True)]


def _embedded(model: Model, rays: Floats, logits: Floats) -> Blocks:
    look = _features(model, logits, rays) @ model.arrays["look.projection"]
    topics = topics_of_many(model, list(local_features(rays)))
    weight = topic_weight(model)
    parts = [look * (1 - weight) ** 0.5, topics[COORDINATES] * weight**0.5] if weight else [look]
    doubt = np.maximum(rating_variance(logits) - model.arrays["look.least_variance"], 0)
    return {
        "vector": np.hstack(parts),
        "doubt": (doubt * model.arrays["look.doubt_weight"]).astype(np.float32)[:, None],
        **topics,
    }


def scores(model: Model, query: Blocks, gallery: Gallery) -> NDArray[np.float32]:
    """Score each stored nodule as 1 less its squared distance. The average pair is 1 apart.

    The expected gap between two nodules' ratings is the squared gap of the predictions plus their variances.
    So a stored nodule that is hard to rate counts as further away, unless it is the query's own image.
    """
    result = squared_distances(query["vector"][0], gallery.blocks["vector"].values)
    _to_scores(result, gallery.blocks["doubt"].values.ravel())
    return result


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _to_scores(distances: NDArray[np.float32], doubts: NDArray[np.float32]) -> None:
    one = np.float32(1)
    for i in range(len(distances)):
        distances[i] = one - distances[i] * (one + doubts[i] / (distances[i] + _NEARLY_IDENTICAL))


def fit_look(logits: Floats, rays: Floats) -> Model:
    """Fit the principal axes of predicted ratings and appearance together, as arrays named `look.*`."""
    steps, looks = rating_steps(logits), appearance(rays)
    step_scale = unit_spread(steps) * (1 - _APPEARANCE_SHARE) ** 0.5
    scale = np.repeat(
        [step_scale, unit_spread(looks) * _APPEARANCE_SHARE**0.5], [steps.shape[1], looks.shape[1]]
    )
    features = np.hstack([steps, looks])
    centered = (features - features.mean(axis=0)) * scale
    axes = np.linalg.eigh(centered.T @ centered)[1][:, ::-1][:, :_AXES]
    arrays = {
        "look.center": features.mean(axis=0),
        "look.projection": scale[:, None] * axes * unit_spread(centered @ axes),
        "look.least_variance": np.percentile(rating_variance(logits), [1]),
        "look.doubt_weight": np.array([_DOUBT_WEIGHT * unit_spread(steps) ** 2]),
    }
    return Model({name: array.astype(np.float32) for name, array in arrays.items()}, {})


def fit_topics(base: Model, examples: Sequence[Example], logits: Floats) -> Model:
    """Give the base model topics from these cases, unless they are too few."""
    rays = _rays([example.descriptors for example in examples])
    look = _features(base, logits, rays) @ base.arrays["look.projection"]
    topics = train_topics(
        list(local_features(rays)),
        [example.patient for example in examples],
        [example.label for example in examples],
        lambda held_out, stored: squared_distance_matrix(look[held_out], look[stored]),
        candidates=_CANDIDATES,
    )
    return _replaced(base, topics, "topics") if topics.arrays or "topics" not in base.manifest else base


def fit_label_axes(base: Model, examples: Sequence[Example], logits: Floats) -> Model:
    """Add the directions along which these cases' labels differ, where that helps held-out patients."""
    patients = np.array([example.patient for example in examples])
    classes = usable_classes(label_array([example.label for example in examples]), patients)
    known = classes != ""
    if len(np.unique(patients[known])) < FEWEST_PATIENTS:
        return base
    features = _features(base, logits, _rays([example.descriptors for example in examples]))[known]
    projection, share = with_label_axes(
        base.arrays["look.projection"], features, classes[known], patients[known]
    )
    return Model({**base.arrays, "look.projection": projection}, {**base.manifest, "label_share": share})


def fit_at_site(shipped: Model, examples: Sequence[Example]) -> Model:
    """Fit topics and label axes to a site's cases. A site has no ratings, so the shipped networks stay."""
    if not examples:
        return shipped
    labelled = np.array([bool(example.label) for example in examples])
    chosen = [
        examples[i] for group in (labelled, ~labelled) for i in at_most(np.flatnonzero(group), _MOST_CASES)
    ]
    logits = _logits(shipped, [example.descriptors for example in chosen])
    return fit_label_axes(fit_topics(shipped, chosen, logits), chosen, logits)


def _rays(cases: Sequence[Blocks]) -> Floats:
    return np.stack([case["rays"] for case in cases])


def _logits(model: Model, cases: Sequence[Blocks]) -> Floats:
    """Predict the cases' ratings, unless `with_ratings` has done so with the same networks."""
    if all(len(case) > 1 and _ratings_block(model) in case for case in cases):
        return np.stack([case[_ratings_block(model)] for case in cases])
    return predict_ratings(networks_of(model), _rays(cases))


@lru_cache(maxsize=4)
def _ratings_block(model: Model) -> str:
    networks = with_networks(Model({}, {}), networks_of(model))
    return f"ratings by {networks.version}"


def _features(model: Model, logits: Floats, rays: Floats) -> Floats:
    """Join the predicted ratings and the appearance, centered, as (cases, width)."""
    return np.asarray(np.hstack([rating_steps(logits), appearance(rays)]) - model.arrays["look.center"])


def _replaced(model: Model, part: Model, name: str) -> Model:
    kept = {key: array for key, array in model.arrays.items() if not key.startswith(f"{name}.")}
    return Model({**kept, **part.arrays}, {**model.manifest, **part.manifest})
