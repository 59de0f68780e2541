"""Chooses the cases on which a model is fitted, where a site has more than it needs."""

from collections.abc import Sequence

import numpy as np

from cbir_node.analyses.contract import Example
from cbir_node.retrieval.quality import at_most


def sampled(examples: Sequence[Example], most: int) -> list[Example]:
    """Take at most so many of the labelled cases, and as many of the others."""
    labelled = np.array([bool(example.label) for example in examples])
    return [examples[i] for kind in (labelled, ~labelled) for i in at_most(np.flatnonzero(kind), most)]
