"""Fits the outliner to start from a rough center and size, as a candidate or a click gives them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cbir_node.analyses.nodule.patches import LESION
from cbir_node.imaging.resampling import resample
from training.nodule.descent import descend
from training.nodule.detector_networks import Outliner
from training.nodule.detector_samples import Outlined
from training.nodule.variation import any_turns, other_contrast, tensors

_STEPS, _BATCH = 3000, 12
_PALE_HU, _LARGE_MM = -450.0, 7.0


def fit_outliner(
    planted: Sequence[Outlined], crops: Sequence[Outlined], rng: np.random.Generator
) -> Outliner:
    """The crops in their own surroundings are drawn as often as all planted nodules together."""
    network, lesions = Outliner(), [*planted, *crops]
    chances = np.array([_weight(lesion) for lesion in lesions])
    for part in np.split(chances, [len(planted)]):
        part /= 2 * part.sum()
    batches = iter(rng.choice(len(lesions), (_STEPS, _BATCH), p=chances))

    def loss() -> Tensor:
        hu, inside, radii_mm = [], [], []
        for row, turn in zip(next(batches), any_turns(np.zeros(_BATCH), rng), strict=True):
            lesion, roughness = lesions[row], rng.choice([0.07, 0.22])
            center_mm = lesion.center_mm + rng.normal(0, roughness * lesion.reach_mm, (1, 3))
            radii_mm.append(lesion.reach_mm * rng.lognormal(0, 1.3 * roughness))
            stretched = turn * rng.lognormal(0, 0.06, 3)
            hu.append(LESION.sample(lesion.ct, center_mm, radii_mm[-1], stretched))
            inside.append(LESION.sample(lesion.mask, center_mm, radii_mm[-1], stretched))
        logits = network(*tensors(other_contrast(np.concatenate(hu), rng), np.array(radii_mm)))
        truth, guess = torch.from_numpy(np.clip(2 * np.concatenate(inside) - 0.5, 0, 1)), logits.sigmoid()
        dice = 2 * (truth * guess).sum((1, 2, 3)) / ((truth + guess).sum((1, 2, 3)) + 1)
        return 3 * functional.binary_cross_entropy_with_logits(logits, truth) + 1 - dice.mean()

    descend(network, loss, _STEPS)
    return network


def _weight(lesion: Outlined) -> float:
    """Favor large lesions, and above all large ground glass, which is rare and has the vaguest edge."""
    hu = resample(lesion.ct.with_values(lesion.ct.values.astype(np.float32)), lesion.mask.grid).values
    is_pale = np.median(hu[lesion.mask.values > 0.5]) < _PALE_HU
    return lesion.reach_mm**0.5 * (3 if is_pale and lesion.reach_mm > _LARGE_MM else 1)
