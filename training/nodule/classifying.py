"""Fits the screen and the judge, mostly on the candidates that they get wrong."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor
from torch.nn import functional

from cbir_node.analyses.nodule.detector import rated
from cbir_node.analyses.nodule.patches import GLANCE, SURROUNDINGS, Floats, Lattice
from cbir_node.analyses.nodule.shapes import radius_of
from training.nodule.descent import descend
from training.nodule.detector_networks import Classifier, judge, screen
from training.nodule.detector_samples import FALSE, Round
from training.nodule.variation import any_turns, other_contrast, tensors

Rows = NDArray[np.intp]
Weights = NDArray[np.float64]

_SCREEN_STEPS, _JUDGE_STEPS = 4000, 10000
_SCREENED_SHARE = 0.15
_BATCHES_AT_ONCE = 16


class Candidates:
    """The candidates of many rounds as one table."""

    def __init__(self, rounds: Sequence[Round]) -> None:
        self.rounds = rounds
        self.round = np.concatenate([np.full(len(one.blobs), n) for n, one in enumerate(rounds)])
        self.centers_mm = np.concatenate([one.blobs.centers_mm for one in rounds])
        self.radii_mm = np.concatenate([one.blobs.radii_mm for one in rounds])
        lesions = np.concatenate([one.lesions for one in rounds])
        self.is_nodule = lesions != FALSE
        numbers = np.where(self.is_nodule, 1000 * self.round + lesions, -1)
        self.lesion = np.unique(numbers, return_inverse=True)[1]
        self.importance = np.concatenate([_importance(one) for one in rounds])

    def varied(self, rows: Rows, lattice: Lattice, rng: np.random.Generator) -> Floats:
        """Sample patches that are turned, moved and stretched, with another contrast.

        One in five is tilted far, since only that shows detail along z as fine as that of thin slices.
        """
        count, radii_mm = len(rows), self.radii_mm[rows]
        centers_mm = self.centers_mm[rows] + rng.normal(0, 0.08, (count, 3)) * (radii_mm[:, None] + 1)
        turns = any_turns(rng.choice([0.25, 1.2], count, p=(0.8, 0.2)), rng)
        turns *= rng.lognormal(0, 0.11, (count, 1, 1)) * rng.lognormal(0, 0.06, (count, 1, 3))
        hu = np.empty((count, *lattice.shape), np.float32)
        for number in np.unique(self.round[rows]):
            some = self.round[rows] == number
            hu[some] = lattice.sample(self.rounds[number].copy, centers_mm[some], radii_mm[some], turns[some])
        return other_contrast(hu, rng)

    def screened(self, path: Path) -> Floats:
        """Return the logits that the screen in this file gives."""
        return np.concatenate([rated(path, GLANCE, one.copy, one.blobs, np.eye(3)) for one in self.rounds])

    def nodule_weights(self, logits: Floats) -> Weights:
        """Each lesion counts once, and mostly by its likeliest candidates, since one of them is enough."""
        weights = self.is_nodule * np.exp(0.5 * np.clip(logits, -20, 3), dtype=float)
        return self.importance * weights / (np.bincount(self.lesion, weights)[self.lesion] + 0.1)


def fit_screen(candidates: Candidates, rng: np.random.Generator) -> Classifier:
    logits = np.zeros(len(candidates.round), np.float32)
    weights = np.where(candidates.is_nodule, candidates.nodule_weights(logits), candidates.radii_mm)
    return _fit(screen(), GLANCE, candidates, weights, logits - 2, (64, 32), _SCREEN_STEPS, rng)


def fit_judge(candidates: Candidates, screened: Floats, rng: np.random.Generator) -> Classifier:
    passed = screened > np.quantile(screened[~candidates.is_nodule], 1 - _SCREENED_SHARE)
    weights = np.where(candidates.is_nodule, candidates.nodule_weights(screened), 1) * passed
    return _fit(judge(), SURROUNDINGS, candidates, weights, screened - 1, (40, 24), _JUDGE_STEPS, rng)


def _fit(
    network: Classifier,
    lattice: Lattice,
    candidates: Candidates,
    weights: Weights,
    first_logits: Floats,
    counts: tuple[int, int],
    steps: int,
    rng: np.random.Generator,
) -> Classifier:
    """Each batch has `counts` false and true candidates, drawn by weight and by their recent errors."""
    others, nodules = (np.flatnonzero((candidates.is_nodule == kind) * weights) for kind in (False, True))
    errors = np.abs(expit(first_logits) - candidates.is_nodule)
    truth = torch.cat([torch.zeros(counts[0]), torch.ones(counts[1])])

    def draw(rows: Rows, need: Floats, count: int) -> Rows:
        chances = weights[rows] * need
        return rng.choice(rows, (_BATCHES_AT_ONCE, count), p=chances / chances.sum())

    def batches() -> Iterator[tuple[Rows, Floats]]:
        while True:
            # The worst errors get no more than their share. Some false candidates are nodules that no
            # reader marked, and some planted nodules cannot be seen.
            fooled, missed = np.minimum(errors[others], 0.5), errors[nodules] * (1 - errors[nodules])
            rows = np.hstack(
                [draw(others, fooled + 0.02, counts[0]), draw(nodules, missed + 0.06, counts[1])]
            )
            hu = candidates.varied(rows.ravel(), lattice, rng)
            yield from zip(rows, np.split(hu, _BATCHES_AT_ONCE), strict=True)

    stream = batches()

    def loss() -> Tensor:
        rows, hu = next(stream)
        logits = network(*tensors(hu, candidates.radii_mm[rows]))
        errors[rows] = 0.4 * errors[rows] + 0.6 * (logits.detach().sigmoid() - truth).abs().numpy()
        return functional.binary_cross_entropy_with_logits(logits, truth)

    descend(network, loss, steps)
    return network


def _importance(one: Round) -> Weights:
    """Weigh each candidate by its nodule's size, since a larger one is worse to miss."""
    radii_mm = np.array([radius_of(lesion.mask) for lesion in one.outlined] + [3.5])
    return np.clip(radii_mm[np.minimum(one.lesions, len(one.outlined))] / 3.5, 0, 1.6)
