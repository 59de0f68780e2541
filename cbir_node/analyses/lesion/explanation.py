"""Says what two marked lesions have in common and how they differ."""

from cbir_node.analyses.contract import Embedded
from cbir_node.analyses.lesion.traits import TRAITS
from cbir_node.domain.phrases import listing
from cbir_node.domain.quantities import QUANTITIES


def explain(query: Embedded, match: Embedded) -> str:
    """Compare two lesions' size, brightness, texture, shape and depth in one sentence.

    The match comes first, and "here" is the query. Brightness is relative to the tissue around the lesion.
    """
    same, different = [], []
    for trait, theirs, ours in zip(TRAITS, match.blocks["traits"][0], query.blocks["traits"][0], strict=True):
        word, own_word = trait.word(theirs), trait.word(ours)
        if word == own_word:
            same += [word] if word else []
        elif trait.differs(theirs, ours):
            different.append(_difference(word, own_word))
    shared = listing(same)
    sentence = "; ".join(filter(None, (_sizes(match, query), shared and f"both {shared}", *different)))
    return f"{sentence[:1].upper()}{sentence[1:]}." if sentence else "No feature stands out in either."


def _sizes(*cases: Embedded) -> str:
    sizes = [finding.measurements.get("diameter_mm") for case in cases for finding in case.findings[:1]]
    texts = [QUANTITIES["diameter_mm"].text(size) for size in sizes if size]
    return "{} against {} here".format(*texts) if len(texts) == len(cases) else ""


def _difference(word: str, own_word: str) -> str:
    if word and own_word:
        return f"{word}, but {own_word} here"
    return f"{word}, unlike here" if word else f"{own_word} only here"
