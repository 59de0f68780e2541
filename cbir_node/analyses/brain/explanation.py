"""Why another brain is like this one, in a sentence or two."""

from collections.abc import Sequence

import numpy as np

from cbir_node.analyses.brain.blocks import modalities_of
from cbir_node.analyses.brain.regions import Region
from cbir_node.analyses.contract import Embedded
from cbir_node.domain.finding import Finding
from cbir_node.domain.phrases import listing

_SCAN = {"pet": "FDG PET", "mr": "MR"}
_FEATURE = {"pet": "uptake", "mr": "gray matter volume"}
_MOST_NAMED = 3


def explain(query: Embedded, match: Embedded, regions: tuple[Region, ...]) -> str:
    shared = [modality for modality in modalities_of(query.blocks) if modality in modalities_of(match.blocks)]
    if not shared:
        return "The two cases have no modality in common."
    sentences = [f"Compared on {listing(_SCAN[modality] for modality in shared)}."]
    sentences += _deviations(query.findings, match.findings)
    for modality in shared:
        first, second = query.blocks[modality][:, 0], match.blocks[modality][:, 0]
        ratios = np.exp(second - first) if modality == "mr" else second / np.maximum(first, 1e-3)
        gaps = np.abs(ratios - 1)
        most = int(gaps.argmax())
        sentence = f"Regional {_FEATURE[modality]} differs by {np.median(gaps):.0%} (median)"
        if gaps[most] >= 0.05 and len(regions) == len(gaps):
            direction = "higher" if ratios[most] > 1 else "lower"
            sentence += f", and most in the {regions[most].name}: {gaps[most]:.0%} {direction} in that case"
        sentences.append(f"{sentence}.")
    return " ".join(sentences)


def _deviations(own: Sequence[Finding], other: Sequence[Finding]) -> list[str]:
    """Say what both reports called abnormal. A case never judged against norms gives no sentence."""
    if not any(one.deviates is not None for one in other):
        return []
    theirs = {one.name for one in other if one.deviates}
    if both := [one.name for one in own if one.deviates and one.name in theirs]:
        more = [f"{len(both) - _MOST_NAMED} more"] if len(both) > _MOST_NAMED else []
        return [f"Both deviate in: {listing([*both[:_MOST_NAMED], *more])}."]
    return [
        f"Regions that deviate in that case: {len(theirs)}." if theirs else "No region deviates in that case."
    ]
