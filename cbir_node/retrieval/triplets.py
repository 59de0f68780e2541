"""Large-margin learning of a distance's weights from triplets (Song et al., Eq. 4)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize

from cbir_node.retrieval.quality import Indices, at_most

Weights = NDArray[np.float32]

_MOST_ANCHORS = 500
_PARTNERS = 6
_ROUNDING = 0.5


@dataclass(frozen=True, slots=True)
class LinearDistance:
    """A distance `weights @ terms` between numbered cases. The terms may depend on the weights."""

    terms: Callable[[Weights, int, Indices], NDArray[np.float32]]
    """From one case to n others, (n, weights)."""
    distances: Callable[[Weights, int], NDArray[np.float32]]
    """From one case to every case."""


def large_margin(gaps: NDArray[np.floating], prior: Weights, stiffness: float) -> Weights:
    """Non-negative weights, near the prior, under which each row of `gaps` comes to at least 1.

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
    distance: LinearDistance,
    labels: ArrayLike,
    patients: ArrayLike,
    prior: Weights,
    stiffness: float,
    *,
    twins: ArrayLike | None = None,
    rounds: int = 3,
) -> Weights:
    """Weights under which cases of other patients are nearer when their labels are equal.

    The terms and the hardest triplets both depend on the weights, so finding and fitting alternate.
    `twins` gives each case's repeat scan, or -1. A twin has to be nearer than every other case.
    """
    classes, owners = np.unique(labels, return_inverse=True)[1], np.asarray(patients)
    repeats = np.full(len(classes), -1) if twins is None else np.asarray(twins)
    weights, rng = prior, np.random.default_rng(0)
    for _ in range(rounds):
        gaps = []
        for anchor in at_most(np.arange(len(classes)), _MOST_ANCHORS).tolist():
            order = np.argsort(distance.distances(weights, anchor), kind="stable")
            order = order[owners[order] != owners[anchor]]
            alike = classes[order] == classes[anchor]
            near, far = _partners(order[alike], rng), _partners(order[~alike], rng)
            if len(near) and len(far):
                similar, dissimilar = (distance.terms(weights, anchor, cases) for cases in (near, far))
                gaps.append((dissimilar[:, None] - similar).reshape(-1, len(prior)))
                if repeats[anchor] >= 0:
                    twin = distance.terms(weights, anchor, repeats[anchor : anchor + 1])
                    gaps += [similar - twin] * len(far)
        if not gaps:
            break
        weights = large_margin(np.concatenate(gaps), prior, stiffness)
    return weights


def _partners(nearest_first: Indices, rng: np.random.Generator) -> Indices:
    """The nearest, which decide a short list, and as many of the rest, which keep the weights general."""
    half = _PARTNERS // 2
    return np.concatenate([nearest_first[:half], rng.permutation(nearest_first[half:])[:half]])
