"""Fits the nodules' metric: its topics, and the axes of a site's labels."""

from collections.abc import Sequence

import numpy as np

from cbir_node.analyses.contract import Example
from cbir_node.analyses.nodule.description import local_features
from cbir_node.analyses.nodule.rays import Floats
from cbir_node.analyses.nodule.similarity import logits_of, look_features, rays_of
from cbir_node.analyses.sampling import sampled
from cbir_node.retrieval.label_axes import with_label_axes
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.quality import label_array
from cbir_node.retrieval.scan import squared_distance_matrix
from cbir_node.retrieval.topics.fitting import FEWEST_PATIENTS, Candidates, train_topics, usable_classes

_MOST_CASES = 20_000
_CANDIDATES = Candidates(weight=(0.0, 0.1, 0.25, 0.5))
"""Topics must earn their weight: unasked, they make the neighbors' ratings agree less."""


def fit_topics(base: Model, examples: Sequence[Example], logits: Floats) -> Model:
    """Give the base model topics from these cases, unless they are too few."""
    rays = rays_of([example.descriptors for example in examples])
    look = look_features(base, logits, rays) @ base.arrays["look.projection"]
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
    features = look_features(base, logits, rays_of([example.descriptors for example in examples]))[known]
    projection, share = with_label_axes(
        base.arrays["look.projection"], features, classes[known], patients[known]
    )
    return Model({**base.arrays, "look.projection": projection}, {**base.manifest, "label_share": share})


def fit_at_site(shipped: Model, examples: Sequence[Example]) -> Model:
    """Fit topics and label axes to a site's cases. A site has no ratings, so the shipped networks stay."""
    if not examples:
        return shipped
    chosen = sampled(examples, _MOST_CASES)
    logits = logits_of(shipped, [example.descriptors for example in chosen])
    return fit_label_axes(fit_topics(shipped, chosen, logits), chosen, logits)


def _replaced(model: Model, part: Model, name: str) -> Model:
    kept = {key: array for key, array in model.arrays.items() if not key.startswith(f"{name}.")}
    return Model({**kept, **part.arrays}, {**model.manifest, **part.manifest})
