"""A slab of a synthetic head, as a T1 with contrast, with one tumor and a reader's calipers across it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cbir_node.demo.phantoms.shapes import ellipsoid, lump, ripple, tube
from cbir_node.imaging.smoothing import smoothed
from cbir_node.imaging.volume import Grid, Volume

Tumor = Literal["meningioma", "glioma", "metastasis"]

_GRID = Grid.axial((11, 216, 184), (4, 1, 1), (-92, -108, -20))
_BRAIN_MM = np.array([66.0, 84.0, 75.0])
_FAT, _BONE, _BRAIN, _FLUID, _EDEMA, _ENHANCED = 800.0, 50.0, 360.0, 110.0, 270.0, 850.0


@dataclass(frozen=True, slots=True, eq=False)
class MarkedHead:
    mr: Volume
    tumor: Volume
    caliper_mm: NDArray[np.float64]
    """(2, 3): across the tumor, on its middle slice."""


def marked_head(seed: int, tumor: Tumor) -> MarkedHead:
    """Make a head. A meningioma is solid and lies at the skull, and the other two enhance in a ring."""
    rng, values = np.random.default_rng(seed), np.zeros(_GRID.shape, np.float32)
    for margin_mm, value in ((14, _FAT), (8, _BONE)):
        ellipsoid(_GRID, (0, 0, 0), _BRAIN_MM + margin_mm).paint(values, value)
    brain = ellipsoid(_GRID, (0, 0, 0), _BRAIN_MM)
    brain.paint(values, _BRAIN + 40 * ripple(_GRID, brain.box, 14, rng))
    for side in (-1, 1):
        ellipsoid(_GRID, (9 * side, -4, 0), (5, 28, 12)).paint(values, _FLUID)
    for y_mm in (-78, 78):  # the superior sagittal sinus
        tube(_GRID, [(0, y_mm, -20), (0, y_mm, 20)], 5).paint(values, _ENHANCED)
    radius_mm = {"meningioma": 16, "glioma": 19, "metastasis": 9}[tumor] * rng.uniform(0.85, 1.15)
    angle = rng.uniform(-0.8, 0.8) + np.pi * rng.integers(2)
    depth_mm = radius_mm * 0.9 if tumor == "meningioma" else radius_mm + 10
    center_mm = np.append((_BRAIN_MM[:2] - depth_mm) * (np.cos(angle), np.sin(angle)), 0)
    in_skull, whole = np.zeros(_GRID.shape, np.float32), np.zeros(_GRID.shape, np.float32)
    brain.paint(in_skull, 1)
    if tumor != "meningioma":
        lump(_GRID, center_mm, radius_mm + 9, rng).within(in_skull > 0.5).paint(values, _EDEMA)
    mass = lump(_GRID, center_mm, radius_mm, rng).within(in_skull > 0.5)
    mass.paint(values, _ENHANCED * rng.uniform(0.85, 1))
    mass.paint(whole, 1)
    if tumor != "meningioma":
        lump(_GRID, center_mm, 0.6 * radius_mm, rng).paint(values, 1.5 * _FLUID)
    mr = smoothed(Volume(values, _GRID.index_to_patient_mm), 0.5)
    noisy = np.abs(mr.values + rng.normal(0, 10, _GRID.shape)).astype(np.float32)
    return MarkedHead(mr.with_values(noisy), mr.with_values(whole > 0.5), _across(whole > 0.5, center_mm))


def _across(tumor: NDArray[np.bool_], center_mm: NDArray[np.float64]) -> NDArray[np.float64]:
    number, _, column = np.rint(_GRID.to_index(center_mm)).astype(int)
    rows = np.flatnonzero(tumor[number, :, column])
    return _GRID.to_patient([(number, rows[0] - 0.5, column), (number, rows[-1] + 0.5, column)])
