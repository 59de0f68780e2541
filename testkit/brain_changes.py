"""Simulated changes to real brain scans: another scanner, lost tissue, lowered uptake and lesions."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from cbir_node.analyses.brain.analysis import Brain
from cbir_node.analyses.brain.regions import numbers_of
from cbir_node.analyses.brain.template import VOXEL_MM
from cbir_node.demo.phantoms.brain import Deficit, axial_around, rigid, scanned, tissue_uptake
from cbir_node.demo.phantoms.shapes import ripple
from cbir_node.imaging.masks import dilated
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.smoothing import FWHM_PER_SIGMA, smoothed
from cbir_node.imaging.volume import Volume
from cbir_node.imaging.warping import Warp
from testkit.heads import LabelledHead

_HIPPOCAMPUS = {"right": 47, "left": 48}
_VENTRICLES, _WHITE, _FIRST_CORTEX = (51, 52), range(81, 89), 100
"""These are MUSE's numbers."""

LESIONS = ("cavity", "dark mass", "gray mass", "bright mass", "ring mass", "mottled mass")


def rescanned(t1: Volume, seed: int) -> Volume:
    """The T1 with a flatter (even seed) or steeper (odd seed) contrast, an uneven coil and more noise."""
    rng = np.random.default_rng(seed)
    level = np.percentile(t1.values, 95)
    coil = np.exp(0.15 * ripple(t1.grid, (slice(None),) * 3, 300, rng))
    values = (np.maximum(t1.values, 0) / level) ** (1.5 if seed % 2 else 0.7) * coil
    return t1.with_values(np.abs(values + 0.015 * rng.standard_normal(values.shape)).astype(np.float32))


def blurred(scan: Volume, fwhm_mm: float) -> Volume:
    return smoothed(scan, fwhm_mm / FWHM_PER_SIGMA)


def with_hippocampal_loss(
    head: LabelledHead, sides: tuple[str, ...], way: Literal["peeled", "thinned"], share: float = 0.3
) -> Volume:
    """The T1 with CSF for a share of each hippocampus: for its outer layer, or for a part of every voxel."""
    values, csf = head.t1.values.copy(), _level(head, _VENTRICLES)
    for side in sides:
        own = head.labels.values == _HIPPOCAMPUS[side]
        depth = smoothed(head.t1.with_values(own), 2).values[own]
        lost = depth <= np.quantile(depth, share) if way == "peeled" else share
        values[own] += (csf - values[own]) * np.float32(lost)
    return head.t1.with_values(values)


def with_lesion(head: LabelledHead, kind: str, diameter_mm: float, seed: int) -> tuple[Volume, np.ndarray]:
    """The T1 with one of `LESIONS` at a random place in the cerebrum, and the lesion's center.

    A mass also pushes the brain around it aside.
    """
    rng, grid, brain = np.random.default_rng(seed), head.t1.grid, head.brain.values
    csf, white = _level(head, _VENTRICLES), _level(head, _WHITE)
    gray = _level(head, range(_FIRST_CORTEX, 256))
    skull = ndimage.binary_fill_holes(ndimage.binary_closing(brain, iterations=3))
    deep = ndimage.distance_transform_edt(skull, grid.spacing_mm) >= 0.35 * diameter_mm
    places = np.argwhere(deep & (np.isin(head.labels.values, _WHITE) | (head.labels.values >= _FIRST_CORTEX)))
    center = places[rng.integers(len(places))]
    offsets = (np.indices(grid.shape).T - center).T.astype(np.float32)
    radii = np.linalg.norm((offsets.T * grid.spacing_mm).T, axis=0) / (diameter_mm / 2)
    t1 = head.t1
    if kind != "cavity":
        push = (
            0.3 * np.minimum(1, 1 / np.maximum(radii, 1e-3) ** 3) * smoothed(t1.with_values(deep), 4).values
        )
        t1 = Warp(grid, (-offsets * push).astype(np.float32)).pull(t1)
    ring = np.where(radii < 0.7, (csf + gray) / 2, 1.4 * white)
    mottled = 0.9 * gray + 0.25 * white * ripple(grid, (slice(None),) * 3, 14, rng)
    levels = csf, (csf + 2 * gray) / 3, gray, 1.3 * white, ring, mottled
    level = levels[LESIONS.index(kind)]
    lesion = level + 0.03 * white * rng.standard_normal(grid.shape)
    share = np.clip((1 - radii) * diameter_mm / 4 + 0.5, 0, 1) * skull
    return t1.with_values((t1.values + share * (lesion - t1.values)).astype(np.float32)), grid.to_patient(
        center
    )


def with_low_uptake(pet: Volume, structures: Sequence[str], share: float, side: str | None = None) -> Volume:
    """A PET in the template's space, with a share of the uptake lost in and around these structures.

    The edge is as soft as the PET itself.
    """
    labels = resample(Brain().reference.labels, Brain().reference.t1.grid)
    area = np.isin(labels.values, numbers_of(Brain().regions, *structures, side=side))
    soft = blurred(labels.with_values(dilated(area, VOXEL_MM, 4)), 10)
    return pet.with_values(pet.values * (1 - np.float32(share) * resample(soft, pet.grid).values))


def _level(head: LabelledHead, numbers: tuple[int, ...] | range) -> float:
    return float(np.median(head.t1.values[np.isin(head.labels.values, numbers)]))


def simulated_pet(t1: Volume, brain: Volume, seed: int, deficit: Deficit | None = None) -> Volume:
    """Simulate a PET of the tissue that a real T1 shows inside a brain mask.

    It is in SUVbw, and in a pose of its own.
    """
    rng = np.random.default_rng(seed)
    grid = axial_around(t1, 2)
    image, inside = resample(t1, grid), resample(brain, grid).values
    # White matter is what outshines its wide surroundings, however uneven the coil.
    around = smoothed(image.with_values(image.values * inside), 20).values
    ratio = image.values * smoothed(image.with_values(inside), 20).values / (around + 1e-6)
    levels = np.percentile(ratio[inside], [2, 35, 85])
    gray, white = (
        np.interp(ratio, levels, shares).astype(np.float32) * inside for shares in ([0, 1, 0], [0, 0, 1])
    )
    center_mm = grid.to_patient(np.argwhere(inside).mean(axis=0))
    loss = deficit.share(grid, center_mm, 0.9) if deficit else np.zeros(grid.shape, np.float32)
    head = ~inside & (image.values > 0.3 * np.median(image.values[inside]))
    return scanned(
        image.with_values(tissue_uptake(gray, white, loss, grid, rng) + np.float32(0.1) * head), rng
    )


def turned(volume: Volume, degrees: ArrayLike, shift_mm: ArrayLike = (0, 0, 0)) -> Volume:
    """Turn a head about x, y and z and shift it, onto a new axial grid that holds all of it."""
    moved = volume.moved(rigid(degrees, shift_mm, volume.grid.bounds_mm.mean(axis=0)))
    return resample(moved, axial_around(moved, volume.grid.spacing_mm.min()))
