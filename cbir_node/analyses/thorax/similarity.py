"""The score of two studies: their ROIs' distance (Song et al., Eqs. 2 and 3), overlap and distant foci.

Tumors pair off in order of size, and each node goes to the nearest node, as in the paper. Unlike there,
both studies' ROIs count, so extra disease in either makes them less alike; tumors and nodes are weighed
apart, so a large tumor cannot drown the nodes; and what finds no partner costs a weight of its own.
"""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.thorax.description import (
    DISTANT,
    EXTENT,
    PATTERN,
    PATTERN_FEATURES,
    ROI_FEATURES,
    ROIS,
    completed,
    longest_diameter_mm,
)
from cbir_node.analyses.thorax.extent import embed_balls, overlaps
from cbir_node.domain.case import Blocks
from cbir_node.domain.finding import ball_radius_mm
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model

Floats = NDArray[np.float32]

FEATURES, SHARES, SPRAWL = "features", "shares", "sprawl"
"""An embedded study has a row in each for every mapped ROI, and a `PATTERN`. A row of `SHARES` is 1 for
a tumor or 0 for a node, the ROI's share of its kind's volume, and its index among the findings."""

_TUMORS_AT = PATTERN_FEATURES
_NODES_AT = _TUMORS_AT + ROI_FEATURES
_UNMAPPED_AT = _NODES_AT + ROI_FEATURES
WEIGHTS = _UNMAPPED_AT + 2
"""For the pattern, a pair of tumors, a pair of nodes, an unmapped tumor and unmapped nodes."""

_MOST_TUMORS, _MOST_NODES = 4, 8
_OVERLAP_SHARES, _OVERLAP_SHARES_AT_SITE = (0.05, 0.93), (0.1, 0.3)
"""For a round tumor, and for disease that sprawls."""
_IRREGULAR, _HUGE_MM = (1.17, 1.28), (85, 105)
"""The first is the longest diameter over that of a ball of the same volume."""
_DISTANT_LOSSES = np.array([0, 0.3, 0.05, 0.05, 0.05, 0.05], dtype=np.float32)
"""The share of the score that is lost where only one study has foci, and for each group of sites."""


@dataclass(frozen=True, slots=True)
class Pair:
    query: int | None
    match: int | None
    """Indices among the findings. None where the other has no partner."""


def embed(descriptors: Blocks) -> dict[str, Floats]:
    """Keep what a search reads of a study."""
    descriptors = completed(descriptors)
    return embed_rois(descriptors) | {
        EXTENT: embed_balls(descriptors[EXTENT]),
        DISTANT: descriptors[DISTANT],
        SPRAWL: np.array([[_sprawl(descriptors[ROIS])]], dtype=np.float32),
    }


def scores(model: Model, query: Blocks, gallery: Gallery) -> Floats:
    """Score an embedded study against each in the gallery: 1 for the same, and 0 or less for unrelated."""
    return blended(model, distances(model.arrays["weights"], query, gallery), query, gallery)


def blended(model: Model, roi_distances: Floats, query: Blocks, gallery: Gallery) -> Floats:
    """Turn the ROIs' distances into scores, with the overlap of the disease and the distant foci.

    Side, site and nodes describe a round tumor well, and sprawling disease badly, so there the overlap
    counts instead. A round and a sprawling study must be alike in both ways, so they get the lower score.
    Weights that a site's labels have shaped always keep the larger share.
    """
    by_rois = 1 - roi_distances / np.float32(model.manifest["unrelated"])
    least, most = _OVERLAP_SHARES if model.manifest["weights"] == "shipped" else _OVERLAP_SHARES_AT_SITE
    gain = (np.sqrt(overlaps(query[EXTENT], gallery.blocks[EXTENT])) - by_rois) * (len(query[EXTENT]) > 0)
    own, theirs = (
        (least + (most - least) * sprawl) * gain
        for sprawl in (query[SPRAWL][0, 0], gallery.blocks[SPRAWL].values[:, 0])
    )
    alike = by_rois + np.minimum(own, theirs)
    loss = np.abs(gallery.blocks[DISTANT].values - query[DISTANT]) @ _DISTANT_LOSSES
    return np.asarray(alike - loss * np.abs(alike), dtype=np.float32)


def _sprawl(rois: Floats) -> float:
    """Give 0 for one round tumor, and 1 for several, or for a main lesion that is irregular or huge."""
    if not len(rois):
        return 0.0
    main = rois[rois[:, 1].argmax()]
    longest_mm = longest_diameter_mm(main)
    elongation = longest_mm / (2 * ball_radius_mm(main[1]))
    tumors = np.count_nonzero((rois[:, 0] == 1) & (rois[:, 1] >= 1))
    return float(
        np.max(
            [np.interp(elongation, _IRREGULAR, (0, 1)), np.interp(longest_mm, _HUGE_MM, (0, 1)), tumors > 1]
        )
    )


def embed_rois(descriptors: Blocks) -> dict[str, Floats]:
    """Pack a study's pattern and ROIs for the search.

    Only the largest ROIs are mapped, which bounds the cost of a study with fifty.
    """
    rois = descriptors[ROIS]
    kinds = [np.flatnonzero(rois[:, 0] == 1)[:_MOST_TUMORS], np.flatnonzero(rois[:, 0] == 0)[:_MOST_NODES]]
    kept = np.concatenate(kinds)
    shares = np.concatenate([rois[rows, 1] / rois[rows, 1].sum() for rows in kinds])
    return {
        PATTERN: descriptors[PATTERN],
        FEATURES: np.ascontiguousarray(rois[kept, 2:]),
        SHARES: np.column_stack([rois[kept, 0], shares, kept]).astype(np.float32),
    }


def distances(weights: Floats, query: Blocks, gallery: Gallery) -> Floats:
    """Compute the distance from an embedded study to each in the gallery, (n,)."""
    patterns, features, shares = (gallery.blocks[name] for name in (PATTERN, FEATURES, SHARES))
    widths = (len(weights), query[FEATURES].shape[1], features.values.shape[1], len(patterns.values))
    if widths != (WEIGHTS, ROI_FEATURES, ROI_FEATURES, len(gallery)):
        raise ValueError("The model, the query and the stored cases are not of one feature version.")
    pattern, own, own_shares = (np.array(query[name], order="C") for name in (PATTERN, FEATURES, SHARES))
    return np.asarray(
        _scan(
            weights,
            pattern,
            own,
            own_shares,
            patterns.values,
            features.values,
            shares.values,
            features.starts,
        )
    )


def terms(weights: Floats, query: Blocks, match: Blocks) -> Floats:
    """Compute the vector whose product with the weights is the distance, under the mapping that they give."""
    result = np.zeros(WEIGHTS, dtype=np.float32)
    result[:_TUMORS_AT] = differences(query[PATTERN][0], match[PATTERN][0])
    for own, other, is_tumor, share in _mapping(weights, query, match):
        if own is None or other is None:
            result[_UNMAPPED_AT + (not is_tumor)] += share
        else:
            start = _TUMORS_AT if is_tumor else _NODES_AT
            result[start : start + ROI_FEATURES] += share * differences(
                query[FEATURES][own], match[FEATURES][other]
            )
    return result


def pairs(weights: Floats, query: Blocks, match: Blocks) -> list[Pair]:
    """List which finding was mapped to which, each pair once: the query's in order, then the match's."""
    found = (
        Pair(
            *(
                None if row is None else int(case[SHARES][row, 2])
                for row, case in ((own, query), (other, match))
            )
        )
        for own, other, _, _ in _mapping(weights, query, match)
    )
    return list(dict.fromkeys(found))


def differences(first: Floats, second: Floats) -> Floats:
    """Compute the features' differences by Eq. 3, before its weights.

    They are 0 for equal features and below 1 for any others, whatever their signs.
    """
    return np.asarray(np.abs(first - second) / (np.abs(first) + np.abs(second) + 1))


def _mapping(
    weights: Floats, query: Blocks, match: Blocks
) -> list[tuple[int | None, int | None, bool, float]]:
    """List each ROI of either study with its partner, as (query row, match row, is a tumor, share)."""
    mapping = []
    for own, other in ((query, match), (match, query)):
        tumors = int(other[SHARES][:, 0].sum())
        for row, (is_tumor, share, _) in enumerate(own[SHARES].tolist()):
            if is_tumor:
                partner = row if row < tumors else None
            else:
                costs = (
                    differences(own[FEATURES][row], other[FEATURES][tumors:])
                    @ weights[_NODES_AT:_UNMAPPED_AT]
                )
                partner = tumors + int(costs.argmin()) if len(costs) else None
            first, second = (row, partner) if own is query else (partner, row)
            mapping.append((first, second, bool(is_tumor), share / 2))
    return mapping


@numba.njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def _delta(weights: Floats, at: int, first: Floats, i: int, second: Floats, j: int) -> np.float32:
    total, one = np.float32(0), np.float32(1)
    for k in range(np.uintp(first.shape[1])):
        a, b = first[np.uintp(i), k], second[np.uintp(j), k]
        total += weights[np.uintp(at) + k] * abs(a - b) / (abs(a) + abs(b) + one)
    return total


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _scan(
    weights: Floats,
    pattern: Floats,
    own: Floats,
    own_shares: Floats,
    patterns: Floats,
    features: Floats,
    shares: Floats,
    starts: NDArray[np.int64],
) -> Floats:
    result = np.empty(len(patterns), dtype=np.float32)
    own_tumors = int(own_shares[:, 0].sum())
    nearest = np.empty(len(own), dtype=np.float32)
    lone_tumor, lone_nodes, far = weights[_UNMAPPED_AT], weights[_UNMAPPED_AT + 1], np.float32(1e30)
    for case in range(len(patterns)):
        total, paired = np.float32(0), 0
        for i in range(own_tumors, len(own)):
            nearest[i] = far
        for j in range(starts[case], starts[case + 1]):
            if shares[j, 0] and paired < own_tumors:
                total += (shares[j, 1] + own_shares[paired, 1]) * _delta(
                    weights, _TUMORS_AT, own, paired, features, j
                )
                paired += 1
            elif shares[j, 0]:
                total += shares[j, 1] * lone_tumor
            else:
                least = far
                for i in range(own_tumors, len(own)):
                    cost = _delta(weights, _NODES_AT, own, i, features, j)
                    least, nearest[i] = min(least, cost), min(nearest[i], cost)
                total += shares[j, 1] * (least if least < far else lone_nodes)
        for i in range(paired, own_tumors):
            total += own_shares[i, 1] * lone_tumor
        for i in range(own_tumors, len(own)):
            total += own_shares[i, 1] * (nearest[i] if nearest[i] < far else lone_nodes)
        result[case] = total / 2 + _delta(weights, 0, pattern, 0, patterns, case)
    return result
