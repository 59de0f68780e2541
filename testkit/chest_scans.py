"""The real chest CTs by name, and the folds in which each patient is left out of fitting."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from cbir_node.analyses.chest.tissues import NETWORKS
from cbir_node.imaging.resampling import AIR_HU
from cbir_node.imaging.volume import Volume
from testkit.data import real_data
from testkit.study_folders import read_study

FOLDS = (
    ("LIDC-IDRI-0002", "LIDC-IDRI-0005", "LIDC-IDRI-0010", "Lung_Dx-A0001"),
    ("LIDC-IDRI-0003", "LIDC-IDRI-0028", "113_HM10395"),
    ("LIDC-IDRI-0006", "LIDC-IDRI-0007", "LIDC-IDRI-0314"),
)
PATIENTS = tuple(sorted(patient for fold in FOLDS for patient in fold))
PET_CT = "petct-thorax"
"""The eleventh chest. Nothing is fitted on it."""


def fold_of(patient: str) -> int:
    return next(index for index, fold in enumerate(FOLDS) if patient in fold)


def left_out(patient: str) -> tuple[Path, ...]:
    """Return the tissue networks that have not seen this patient."""
    return (NETWORKS[fold_of(patient)],) if patient in PATIENTS else NETWORKS


def left_out_thrice(patient: str) -> tuple[Path, ...]:
    """Give those networks all three of the node's passes, each of which places its input differently."""
    return (left_out(patient) * len(NETWORKS))[: len(NETWORKS)]


@lru_cache(maxsize=1)
def chest_ct(patient: str, kernel: int = 0) -> Volume:
    """Load a patient's CT. Lung_Dx-A0001 has a sharp kernel, 0, and a smooth one, 1."""
    if patient == PET_CT:
        folder = real_data(PET_CT) / "CT_2_CT-IMAGES"
    else:
        homes = (real_data(name) / patient for name in ("chest-ct", "chest-ct-hard"))
        folder = sorted(folder for home in homes for folder in home.glob("CT*"))[kernel]
    (series,) = read_study(folder).of("CT")
    return series.load()


def through_circle(ct: Volume, diameter_mm: float, left_mm: float, back_mm: float) -> Volume:
    """Return an axial CT as a small field of view shows it, whose center lies off the CT's own."""
    center_mm = ct.grid.bounds_mm.mean(axis=0) + np.array([left_mm, back_mm, 0])
    half_mm = np.array([diameter_mm / 2, diameter_mm / 2, 1e4])
    block = ct.canonical()
    block = block.cropped(block.grid.box(center_mm - half_mm, center_mm + half_mm))
    x, y, _ = block.grid.axes_mm()
    seen = np.hypot(x - center_mm[0], y - center_mm[1]) <= diameter_mm / 2
    return block.with_values(np.where(seen, block.values, np.float32(AIR_HU)))
