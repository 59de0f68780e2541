"""The distance between two nodules: predicted ratings, appearance and topics in one vector."""

from collections.abc import Sequence
from functools import lru_cache

import numba
import numpy as np
from numpy.typing import NDArray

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
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.scan import squared_distances
from cbir_node.retrieval.topics.space import COORDINATES, topic_weight, topics_of_many

_BATCH = 256
_NEARLY_IDENTICAL = np.float32(0.003)


def embed_many(model: Model, cases: Sequence[Blocks]) -> list[Blocks]:
    """Turn each nodule's rays into one vector, and the doubt about its predicted ratings."""
    embedded: list[Blocks] = []
    for start in range(0, len(cases), _BATCH):
        batch = cases[start : start + _BATCH]
        blocks = _embedded(model, rays_of(batch), logits_of(model, batch))
        embedded += [{name: rows[i : i + 1] for name, rows in blocks.items()} for i in range(len(batch))]
    return embedded


def with_ratings(model: Model, cases: Sequence[Blocks]) -> list[Blocks]:
    """Add the predicted ratings to each nodule's descriptors. Any model with the same networks reads them."""
    name = _ratings_block(model)
    return [{**case, name: logits} for case, logits in zip(cases, logits_of(model, cases), strict=True)]


def _embedded(model: Model, rays: Floats, logits: Floats) -> Blocks:
    look = look_features(model, logits, rays) @ model.arrays["look.projection"]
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


def rays_of(cases: Sequence[Blocks]) -> Floats:
    return np.stack([case["rays"] for case in cases])


def logits_of(model: Model, cases: Sequence[Blocks]) -> Floats:
    """Predict the cases' ratings, unless `with_ratings` has done so with the same networks."""
    if all(len(case) > 1 and _ratings_block(model) in case for case in cases):
        return np.stack([case[_ratings_block(model)] for case in cases])
    return predict_ratings(networks_of(model), rays_of(cases))


@lru_cache(maxsize=4)
def _ratings_block(model: Model) -> str:
    networks = with_networks(Model({}, {}), networks_of(model))
    return f"ratings by {networks.version}"


def look_features(model: Model, logits: Floats, rays: Floats) -> Floats:
    """Join the predicted ratings and the appearance, centered, as (cases, width)."""
    return np.asarray(np.hstack([rating_steps(logits), appearance(rays)]) - model.arrays["look.center"])
