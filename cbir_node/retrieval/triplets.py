"""Large-margin learning of a distance's weights from triplets (Song et al., Eq. 4)."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize

from cbir_node.retrieval.quality import Indices, at_most

Weights = NDArray[np.float32]

_ROUNDS = 3
_MOST_ANCHORS = 500
_PARTNERS = 6
_ROUNDING = 0.5


Terms = Callable[[Weights, int, Indices], NDArray[np.float32]]
"""From one numbered case to n others, (n, weights): the terms of the distance `terms @ weights`."""


def large_margin(gaps: NDArray[np.floating], prior: Weights, stiffness: float) -> Weights:
    """Fit non-negative weights, near the prior, under which each row of `gaps` comes to at least 1.

    A row is the terms of a dissimilar pair minus those of a similar one. The loss is the hinge, with its
    corner rounded. Squaring it would let a few wrongly detected studies decide the weights.
    """
    rows = gaps.astype(np.float64)

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        shortfall, drift = np.maximum(1 - rows @ weights, 0), weights - prior
        slope = np.minimum(shortfall / _ROUNDING, 1)
        value = slope @ (shortfall - slope * _ROUNDING / 2) / len(rows) + stiffness * drift @ drift
        return float(value), 2 * stiffness * drift - slope @ rows / len(rows)

    found = minimize(
        loss, prior.astype(np.float64), jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(prior)
    )
    return np.asarray(found.x, dtype=np.float32)


def learn_weights(
    terms: Terms,
    labels: ArrayLike,
    patients: ArrayLike,
    prior: Weights,
    stiffness: float,
    *,
    twins: ArrayLike | None = None,
) -> Weights:
    """Learn weights under which cases of other patients are nearer when their labels are equal.

    The terms depend on the weights, through the mapping of ROIs, so mapping and fitting alternate.
    `twins` gives each case's repeat scan, or -1. A twin has to be nearer than every other case.
    """
    classes, owners = np.unique(labels, return_inverse=True)[1], np.asarray(patients)
    repeats = np.full(len(classes), -1) if twins is None else np.asarray(twins)
    weights, rng = prior, np.random.default_rng(0)
    for _ in range(_ROUNDS):
        gaps = []
        for anchor in at_most(np.arange(len(classes)), _MOST_ANCHORS).tolist():
            others = rng.permutation(np.flatnonzero(owners != owners[anchor]))
            # At random: against the nearest dissimilar cases alone, the best weights are all zero.
            alike = classes[others] == classes[anchor]
            near, far = others[alike][:_PARTNERS], others[~alike][:_PARTNERS]
            if len(near) and len(far):
                similar, dissimilar = (terms(weights, anchor, cases) for cases in (near, far))
                gaps.append((dissimilar[:, None] - similar).reshape(-1, len(prior)))
                if repeats[anchor] >= 0:
                    twin = terms(weights, anchor, repeats[anchor : anchor + 1])
                    gaps += [similar - twin] * len(far)
        if not gaps:
            break
        weights = large_margin(np.concatenate(gaps), prior, stiffness)
    return weights
