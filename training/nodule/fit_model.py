"""Fits the shipped retrieval model: python -m training.nodule.fit_model [NODULE_PATCHES_DIR]"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbir_node.analyses.nodule.analysis import MODEL_FOLDER
from cbir_node.analyses.nodule.description import RADII_MM
from cbir_node.analyses.nodule.network import RayNetwork
from cbir_node.analyses.nodule.patches import turn
from cbir_node.analyses.nodule.ratings import RATINGS, RAYS_PER_VIEW, predict_ratings, with_networks
from cbir_node.analyses.nodule.rays import Floats, cast_rays, channels, circle
from cbir_node.analyses.nodule.training import fit_topics
from cbir_node.imaging.volume import Volume
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.quality import patient_folds
from testkit.data import real_data
from testkit.folds import as_examples, in_content_order
from testkit.nodule_patches import Patch, read_patches
from training.nodule import CREDIT
from training.nodule.learning import Batch, angle_bands, learn, random_network
from training.nodule.look import fit_look

_PARTS = 5
_WIDTH = 32
_BANDS_DEGREES = ((1, 30), (31, 180))
_EPOCHS = 60
_BATCH = 96
_OUTLINE_WEIGHT = 60
_SHIFT_MM, _LOG_ZOOM, _OFFSET_HU = 0.9, 0.06, 25.0
"""The standard deviations by which each patch is disturbed whenever it is drawn."""
_SIZES_MM = (4, 6, 9, 13, 20)


@dataclass(frozen=True, slots=True, eq=False)
class Raters:
    """Networks that each left a fifth of the patients out, in two different splits."""

    networks: list[RayNetwork]
    new_to: dict[str, tuple[int, ...]]
    """By patient, the networks that never saw any of their nodules."""

    def unbiased(self, patient: str) -> list[RayNetwork]:
        return [self.networks[i] for i in self.new_to.get(patient, ())]

    def unbiased_logits(self, patches: Sequence[Patch]) -> Floats:
        return np.concatenate(
            [predict_ratings(self.unbiased(p.patient), p.descriptors["rays"][None]) for p in patches]
        )


def fit_raters(patches: Sequence[Patch]) -> Raters:
    """Fit the ratings networks. There are none where the patches have no ratings, or are too few to split."""
    patches = sorted(patches, key=lambda patch: patch.hu.tobytes())
    cell = patient_folds([patch.patient for patch in patches], _PARTS**2)
    rated = any(np.isfinite(patch.readings[name]) for patch in patches for name in RATINGS)
    if not rated or cell.max() < _PARTS**2 - 1:
        return Raters([], {})
    new_to = {
        p.patient: (c // _PARTS, _PARTS + c % _PARTS) for p, c in zip(patches, cell.tolist(), strict=True)
    }
    seen = ([patch for patch in patches if i not in new_to[patch.patient]] for i in range(2 * _PARTS))
    return Raters([_fit_network(some, seed) for seed, some in enumerate(seen)], new_to)


def fit_model(patches: Sequence[Patch], raters: Raters) -> Model:
    """Fit the axes and topics. Each case is seen as at a site: through networks that never saw it."""
    rays = np.stack([patch.descriptors["rays"] for patch in patches])
    logits = raters.unbiased_logits(patches)
    base = with_networks(fit_look(logits, rays), raters.networks)
    return fit_topics(base, as_examples(patches), logits)


def _targets(patches: Sequence[Patch]) -> tuple[Floats, Floats]:
    """The rating steps, and then what else helps: the class, calcium and size. More readers weigh more."""
    read = {name: np.array([[patch.readings[name]] for patch in patches]) for name in patches[0].readings}
    steps = [read[name] - np.arange(1, 5) for name in RATINGS]
    sizes = np.log(read["diameter_mm"] / _SIZES_MM) / 0.4
    classes = 2 * (read["malignancy"] - (3, 2.5))
    targets = np.clip(np.hstack([*steps, classes, 2 * (6 - read["calcification"]), sizes]), 0, 1)
    weights = np.isfinite(targets) * np.sqrt(np.clip(np.nan_to_num(read["n_readers"], nan=2.5), 1, 4) / 2.5)
    return np.nan_to_num(targets).astype(np.float32), weights.astype(np.float32)


def _fit_network(patches: Sequence[Patch], seed: int) -> RayNetwork:
    rng = np.random.default_rng(seed)
    slices_along_z = np.eye(4)[[2, 1, 0, 3]]
    images = Volume(np.stack([patch.hu for patch in patches]), slices_along_z)
    outlines = images.with_values(np.stack([0 * p.hu + (p.mask is not None and p.mask) for p in patches]))
    outlined = outlines.values.any(axis=(1, 2)).astype(np.float32)
    pixel_mm = np.array([[patch.pixel_mm] for patch in patches])
    middle = (np.array(images.values.shape[:0:-1]) - 1) / 2
    targets, weights = _targets(patches)

    def draw() -> Batch:
        which = rng.integers(len(patches), size=_BATCH)
        step_mm = pixel_mm[which] * rng.lognormal(0, _LOG_ZOOM, (_BATCH, 1))
        centers = np.column_stack([middle + rng.normal(0, _SHIFT_MM, (_BATCH, 2)) / step_mm, which])
        turns = np.array([turn(angle) for angle in rng.uniform(0, 2 * np.pi, _BATCH)]) / step_mm[..., None]
        rays = centers, circle(RAYS_PER_VIEW), RADII_MM, turns
        hu = cast_rays(images, *rays) + rng.normal(0, _OFFSET_HU, (_BATCH, 1)).astype(np.float32)
        inside = cast_rays(outlines, *rays)
        inside_weights = outlined[which, None] * _OUTLINE_WEIGHT / inside.size
        return Batch(channels(hu), targets[which], weights[which] / _BATCH, inside, inside_weights)

    network = random_network(draw(), angle_bands(circle(RAYS_PER_VIEW), _BANDS_DEGREES), _WIDTH, rng)
    share = (np.sum(targets * weights, axis=0) + 1) / (weights.sum(axis=0) + 2)
    network.arrays["whole.bias"][:] = np.log(share / (1 - share))
    return learn(network, draw, _EPOCHS * len(patches) // _BATCH)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else real_data("nodule-patches")
    everything = in_content_order(read_patches(folder))
    fitted = fit_model(everything, fit_raters(everything))
    Model(fitted.arrays, {**fitted.manifest, "credit": CREDIT}).save(MODEL_FOLDER)
