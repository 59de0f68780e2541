"""The distance between two marked lesions."""

import numpy as np
from numpy.typing import NDArray

from cbir_node.domain.case import Blocks
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.scan import squared_distances


def shipped_model() -> Model:
    """Return the model of a site that has not trained its own."""
    return Model({"scale": np.full(1, 0.5, np.float32)}, {})


def embed(model: Model, descriptors: Blocks) -> Blocks:
    """Turn a lesion's descriptors into one short vector."""
    return {"vector": descriptors["figures"] * model.arrays["scale"]}


def scores(model: Model, query: Blocks, gallery: Gallery) -> NDArray[np.float32]:
    """Score each stored lesion as 1 less its squared distance."""
    return 1 - squared_distances(query["vector"][0], gallery.blocks["vector"].values)
