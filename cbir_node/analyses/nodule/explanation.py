"""Says what two nodules have in common and how they differ, from their findings."""

from cbir_node.domain.finding import Finding
from cbir_node.domain.phrases import listing
from cbir_node.domain.quantities import QUANTITIES

_WORDS = {
    "well-circumscribed": "surrounded by lung",
    "vascularized": "attached to a vessel",
    "juxta-pleural": "abutting the pleura",
    "pleural tail": "with a pleural tag",
}


def explain(ours: Finding, theirs: Finding) -> str:
    """Say in a sentence what two nodules share and how they differ.

    The match comes first, and "here" is the query. What only one of them states is left out.
    """
    size, own_size = (QUANTITIES["diameter_mm"].text(f.measurements["diameter_mm"]) for f in (theirs, ours))
    pairs = [(a, b) for a, b in zip(_traits(theirs), _traits(ours), strict=True) if a and b]
    same = [a for a, b in pairs if a == b]
    shared = listing(same)
    clauses = [f"{size} against {own_size} here", shared and f"both {shared}"]
    clauses += [f"{a}, but {b} here" for a, b in pairs if a != b]
    return "; ".join(filter(None, clauses)) + "."


def _traits(nodule: Finding) -> tuple[str, str, str]:
    """Word a nodule's texture, what it touches, and its lobe without the side. Each is empty if unknown."""
    texture, kind, lobe = (nodule.attributes.get(name, "") for name in ("texture", "type", "lobe"))
    lobes = {"upper": "in an upper lobe", "middle": "in the middle lobe", "lower": "in a lower lobe"}
    return texture, _WORDS.get(kind, kind), lobes.get(lobe.rpartition(" ")[2], "")
