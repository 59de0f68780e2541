"""The distance between two marked lesions: their appearance, their topics and what labels taught."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from cbir_node.analyses.lesion.description import group_of
from cbir_node.analyses.lesion.section import Floats
from cbir_node.domain.case import Blocks
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.parts import embed_group, part_of
from cbir_node.retrieval.scan import squared_distances, unit_spread
from cbir_node.retrieval.topics.classes import with_classes
from cbir_node.retrieval.topics.space import blend_topics, embed_topics

MODEL_FOLDER = Path(__file__).with_name("model")

_WEIGHTS = {"texture": 1.0, "surroundings": 0.4, "place": 0.25, "size": 0.06, "shape": 0.03}
"""Each block's part in the appearance."""
_AXES = 256
SEARCHED_AXES = 48


@cache
def shipped_model() -> Model:
    """Return the model of a site that has not trained its own."""
    return Model.load(MODEL_FOLDER)


def embed(model: Model, descriptors: Blocks) -> Blocks:
    """Turn a lesion into a short vector and its topics, by the part of the model that serves its group."""
    group = embed_group(model, group_of(descriptors))
    part = part_of(model, group)
    look, topics = appearance(part, [descriptors]), embed_topics(part, descriptors["words"])
    vector = searched(look)
    if "classes" in part.manifest:
        vector = with_classes(part, look, vector)
    return {"vector": vector, "traits": descriptors["traits"], **topics, **group}


def scores(model: Model, query: Blocks, gallery: Gallery) -> Floats:
    """Score each stored lesion of the query's group as 1 less its squared distance."""
    own = 1 - squared_distances(query["vector"][0], gallery.blocks["vector"].values)
    return blend_topics(part_of(model, query), own, query, gallery)


def fit_appearance(cases: Sequence[Blocks], count: int = _AXES) -> Model:
    """Fit the principal axes of these lesions' weighted figures, as arrays named `look.*`."""
    centers, scales = [], []
    for name, weight in _WEIGHTS.items():
        blocks = [case[name].ravel() for case in cases if len(case[name])]
        known = np.array(blocks or [np.zeros(cases[0][name].shape[1], np.float32)])
        spread = known.std(axis=0)
        # The figures of the place are shares of one body, and keep their proportions.
        scale = np.ones_like(spread) if name == "place" else 1 / (spread + 0.1 * spread.mean() + 1e-6)
        centers.append(known.mean(axis=0))
        scales.append(scale * unit_spread(known * scale) * weight**0.5)
    center, scale = np.concatenate(centers), np.concatenate(scales)
    scaled = (_centered(cases, center) * scale).astype(np.float32)
    axes = np.linalg.eigh(scaled.T @ scaled)[1][:, ::-1][:, :count]
    projection = scale[:, None] * axes * unit_spread(scaled @ axes)
    return Model(
        {"look.center": center.astype(np.float32), "look.projection": projection.astype(np.float32)}, {}
    )


def appearance(model: Model, cases: Sequence[Blocks]) -> Floats:
    """Project lesions onto a model's principal axes, as (cases, axes). The average pair is 1 apart."""
    return np.asarray(_centered(cases, model.arrays["look.center"]) @ model.arrays["look.projection"])


def searched(look: Floats) -> Floats:
    """Keep the first axes of the appearance, at a length for which squared distance is 1 less the cosine.

    At their own lengths, the few most ordinary lesions would be near to everyone and fill every list.
    """
    first = look[:, :SEARCHED_AXES]
    return np.asarray(first / np.sqrt(2 * np.square(first).sum(axis=1, keepdims=True) + 1e-9))


def _centered(cases: Sequence[Blocks], center: Floats) -> Floats:
    """Put each case's figures in a row, less the center. What its slice does not show counts as average."""

    def row(block: Floats) -> Floats:
        return block.ravel() if len(block) else np.full(block.shape[1], np.nan, np.float32)

    figures = np.array([np.concatenate([row(case[name]) for name in _WEIGHTS]) for case in cases]) - center
    return np.where(np.isnan(figures), np.float32(0), figures)
