"""The networks that tell nodules from vessels and walls, and that outline them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbir_node.analyses.nodule.candidates import Blobs
from cbir_node.analyses.nodule.patches import (
    GLANCE,
    LESION,
    SURROUNDINGS,
    Floats,
    Lattice,
    Points,
    network_input,
    turn,
)
from cbir_node.analyses.nodule.shapes import center_of, reach_of
from cbir_node.imaging import masks
from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.networks import run_network
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume

FOLDER = Path(__file__).with_name("detector_model")

_BATCH = 64
_LEAST_JUDGED, _MOST_JUDGED = 500, 1500
_LIKELY_LOGIT = 0.0
_SECOND_LOOK_LOGITS, _LEAST_SECOND_LOOKS = 3.0, 10
"""Beyond the best few, a candidate whose first view lies further below the threshold gets no other view."""
_JUDGE_VIEWS, _OUTLINER_VIEWS = 6, 3
_FLIPS = ((), (1, 2), (2, 3), (1, 3))
_SETTLING_STEPS = 8
_EDGE_LOGIT = -1.3
"""At 0 the outline is smoother and smaller than a reader's. Here their diameters and volumes nearly agree."""
_SMALLEST_STEP_MM, _STEPS_PER_HALF_WIDTH = 0.35, 28


@dataclass(frozen=True, slots=True)
class Detector:
    folds: tuple[int, ...] = (0, 1, 2)
    """The sets of networks that are averaged. Each was fitted without the patients of its fold."""
    threshold: float = 3.0
    """The logit from which a candidate is reported."""

    def rate(self, copy: Volume, candidates: Blobs) -> tuple[Blobs, Floats]:
        """Return the likeliest candidates of a `standard_copy` with their logits, likeliest first."""
        logits = self._logits("screen", 0, copy, candidates)
        count = np.clip(np.count_nonzero(logits > _LIKELY_LOGIT), _LEAST_JUDGED, _MOST_JUDGED)
        candidates = candidates[np.argsort(-logits, kind="stable")[:count]]
        first = self._logits("judge", 0, copy, candidates)
        has_chance = first > self.threshold - _SECOND_LOOK_LOGITS
        has_chance[np.argsort(-first, kind="stable")[:_LEAST_SECOND_LOOKS]] = True
        candidates = candidates[has_chance]
        others = in_parallel(
            lambda view: self._logits("judge", view, copy, candidates), range(1, _JUDGE_VIEWS)
        )
        logits = np.mean([first[has_chance], *others], axis=0)
        order = np.argsort(-logits, kind="stable")
        return candidates[order], logits[order]

    def outline(self, ct: Volume, center_mm: Points, radius_mm: float) -> Volume | None:
        """Outline the lesion at a rough center and size, on a fine axial grid. None where there is none."""
        for step in range(_SETTLING_STEPS):
            mask = self._mask(ct, center_mm, radius_mm, range(step, step + 1))
            if mask is None:
                break
            before_mm, center_mm, radius_mm = radius_mm, center_of(mask), reach_of(mask)
            if step and abs(radius_mm / before_mm - 1) < 0.08:
                break
        return self._mask(ct, center_mm, radius_mm, range(_OUTLINER_VIEWS))

    def _path(self, name: str, view: int) -> Path:
        """Return the file of the network for a view. The views take the folds in rotation."""
        return FOLDER / f"{name}-{self.folds[view % len(self.folds)]}.onnx"

    def _logits(self, name: str, view: int, copy: Volume, blobs: Blobs) -> Floats:
        lattice = GLANCE if name == "screen" else SURROUNDINGS
        return rated(self._path(name, view), lattice, copy, blobs, turn(1.1 * view, mirrored=view % 2 == 1))

    def _mask(self, ct: Volume, center_mm: Points, radius_mm: float, views: range) -> Volume | None:
        half_mm = float(LESION.half_width_mm(radius_mm))
        near = ct.cropped(ct.grid.box(center_mm - half_mm, center_mm + half_mm))
        if not near.values.size:
            return None
        hu = LESION.sample(near, center_mm[None], radius_mm, np.eye(3))

        def seen_from(view: int) -> Floats:
            axes = _FLIPS[view % len(_FLIPS)]
            (flipped,) = run_network(
                self._path("outliner", view), *network_input(np.flip(hu, axes), radius_mm)
            )
            return np.asarray(np.flip(flipped, axes)[0])

        logits = np.sum(in_parallel(seen_from, views), axis=0)
        spacing_mm = 2 * half_mm / (np.array(logits.shape) - 1)
        field = Volume(logits, Grid.axial(logits.shape, spacing_mm, center_mm - half_mm).index_to_patient_mm)
        if len(views) > 1:
            step_mm = max(_SMALLEST_STEP_MM, half_mm / _STEPS_PER_HALF_WIDTH)
            low_mm, high_mm = np.clip(field.grid.bounds_mm, *ct.grid.bounds_mm)
            field = resample(field, Grid.covering(low_mm, high_mm, step_mm), outside=-99)
        inside = masks.largest_piece(field.values > _EDGE_LOGIT * len(views))
        if not inside.any():
            return None
        return field.with_values(masks.filled_in_slices(inside)).cropped(masks.bounding_box(inside, 1))


def rated(network: Path, lattice: Lattice, copy: Volume, blobs: Blobs, rotation: Points) -> Floats:
    """Return the logit that the screen or the judge in this file gives each blob of a `standard_copy`."""
    order = np.argsort(blobs.centers_mm[:, 2], kind="stable")  # neighbors find their voxels in the cache

    def rate_batch(start: int) -> Floats:
        batch = blobs[order[start : start + _BATCH]]
        hu = lattice.sample(copy, batch.centers_mm, batch.radii_mm, rotation)
        return run_network(network, *network_input(hu, batch.radii_mm))[0]

    logits = np.concatenate([np.empty(0, np.float32), *in_parallel(rate_batch, range(0, len(blobs), _BATCH))])
    return logits[order.argsort()]
