"""Says what two marked lesions have in common and how they differ."""

import math

from cbir_node.analyses.contract import Embedded


def explain(query: Embedded, match: Embedded) -> str:
    """Compare two lesions in a sentence. The match comes first, and "here" is the query."""
    gap = math.dist(query.blocks["vector"][0], match.blocks["vector"][0])
    return f"{'Close' if gap < 0.5 else 'Further apart'} in size and brightness."
