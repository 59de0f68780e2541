"""Tells nodules from vessels and walls, and says how far each reaches, from rays in all directions."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from cbir_node.analyses.nodule.candidates import Blobs
from cbir_node.analyses.nodule.network import RayNetwork
from cbir_node.analyses.nodule.rays import Floats, Points, cast_rays, channels, sphere
from cbir_node.imaging.volume import Volume
from cbir_node.retrieval.model import Model

FOLDER = Path(__file__).with_name("detector_model")
RAYS = 64
RADII = np.float32(0.1) * np.arange(20, dtype=np.float32) * np.linspace(1, 2.1, 20, dtype=np.float32)
"""Where a ray is sampled, in units of a blob's radius plus `_CONTEXT_MM`. It ends at four of them."""

_CONTEXT_MM = 2.0
_BATCH = 128
_TURNS = (0.0, 0.9, 2.2, 4.1)
_SECOND_LOOK_LOGITS = 4.0
_CENTERING_STEPS = 3


@dataclass(frozen=True, slots=True, eq=False)
class Star:
    """A lesion as its reach along each of many directions from its center."""

    center_mm: Points
    directions: Points
    reach_mm: Floats


@dataclass(frozen=True, slots=True, eq=False)
class Detector:
    network: RayNetwork
    threshold: float
    """The logit above which a candidate is reported."""

    @classmethod
    def of(cls, model: Model) -> "Detector":
        return cls(RayNetwork(model.arrays), model.manifest["threshold"])

    def rate(self, ct: Volume, candidates: Blobs) -> tuple[Blobs, Floats]:
        """The likeliest candidates with their logits, likeliest first. These are seen from several turns."""
        first = self._logits(ct, candidates, _TURNS[0])
        likely = np.flatnonzero(
            first > first.max(initial=-np.inf).clip(max=self.threshold) - _SECOND_LOOK_LOGITS
        )
        others = [self._logits(ct, candidates[likely], turn) for turn in _TURNS[1:]]
        logits = np.mean([first[likely], *others], axis=0)
        order = np.argsort(-logits, kind="stable")
        return candidates[likely[order]], logits[order]

    def star(self, ct: Volume, center_mm: Points, radius_mm: float) -> Star:
        """The lesion at a place, from a rough center and radius."""
        for step in range(_CENTERING_STEPS + 1):
            blobs = Blobs(np.tile(center_mm, (len(_TURNS), 1)), np.full(len(_TURNS), radius_mm))
            inside = expit(self.network(network_input(ct, blobs, _TURNS)).inside)
            reach_mm = np.trapezoid(inside, sample_radii_mm(blobs)[None]).T.ravel()
            directions = sphere(RAYS, _TURNS).reshape(-1, 3)
            if step < _CENTERING_STEPS:
                center_mm = center_mm + 3 * (directions * reach_mm[:, None]).mean(axis=0)
                radius_mm = max(float(reach_mm.mean()), 1.5)
        return Star(center_mm, directions, reach_mm)

    def star_at_point(self, ct: Volume, point_mm: Points) -> Star:
        """The lesion that a reader pointed at, at the size at which it looks most like one."""
        radii_mm = np.geomspace(2, 24, 7)
        blobs = Blobs(np.tile(point_mm, (len(radii_mm), 1)), radii_mm)
        return self.star(ct, point_mm, float(self.rate(ct, blobs)[0].radii_mm[0]))

    def _logits(self, ct: Volume, blobs: Blobs, turn: float) -> Floats:
        batches = (blobs[start : start + _BATCH] for start in range(0, len(blobs), _BATCH))
        logits = [self.network(network_input(ct, batch, turn)).whole[:, 0] for batch in batches]
        return np.concatenate([np.empty(0, np.float32), *logits])


@cache
def shipped_detector() -> Detector:
    return Detector.of(Model.load(FOLDER))


def sample_radii_mm(blobs: Blobs) -> Floats:
    return np.asarray((blobs.radii_mm[:, None] + _CONTEXT_MM) * RADII, dtype=np.float32)


def network_input(ct: Volume, blobs: Blobs, turn: ArrayLike) -> Floats:
    hu = cast_rays(ct, blobs.centers_mm, sphere(RAYS, turn), sample_radii_mm(blobs))
    return with_context(hu, blobs.radii_mm, ct.canonical().grid.spacing_mm[0])


def with_context(hu: Floats, radii_mm: NDArray[np.floating], slice_mm: ArrayLike) -> Floats:
    """Each ray's channels, and what blur to expect: its steepness, the blob's size and the slice spacing."""
    context = np.empty((*hu.shape[:2], 3), np.float32)
    context[..., 0] = 2 * np.abs(sphere(RAYS)[:, 2:]) - 1
    context[..., 1] = np.log(radii_mm / 4)
    context[..., 2] = np.log(np.clip(slice_mm, 1.25, 5) / 2.5)
    return np.concatenate([channels(hu), context], axis=-1)
