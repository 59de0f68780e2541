"""Fits the principal axes in which the shipped model compares the nodules' looks."""

import numpy as np

from cbir_node.analyses.nodule.description import appearance
from cbir_node.analyses.nodule.ratings import rating_steps, rating_variance
from cbir_node.analyses.nodule.rays import Floats
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.scan import unit_spread

_AXES = 24
_APPEARANCE_SHARE = 0.7
_DOUBT_WEIGHT = 0.4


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
