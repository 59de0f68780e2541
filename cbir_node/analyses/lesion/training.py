"""Fits a site's model of marked lesions."""

from collections.abc import Sequence

import numpy as np

from cbir_node.analyses.contract import Example
from cbir_node.analyses.lesion.similarity import shipped_model
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.scan import unit_spread


def fit(examples: Sequence[Example]) -> Model:
    """Fit the scale of the distance to a site's lesions."""
    if len(examples) < 20:
        return shipped_model()
    figures = np.concatenate([example.descriptors["figures"] for example in examples])
    return Model({"scale": np.full(1, unit_spread(figures), np.float32)}, {})
