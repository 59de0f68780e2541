"""NIfTI volumes as the studies that the brain analysis reads."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbir_node.analyses.brain.analysis import Brain
from cbir_node.analyses.contract import Declined
from cbir_node.cases import Outcome
from cbir_node.errors import NotEligible
from cbir_node.imaging.icbm import read_nifti
from cbir_node.imaging.volume import Volume
from cbir_node.series import FDG, MrFacts, PetFacts, Series, StudyImages


@dataclass(frozen=True, slots=True, eq=False)
class LabelledHead:
    name: str
    t1: Volume
    labels: Volume

    @property
    def brain(self) -> Volume:
        return self.labels.with_values(self.labels.values > 0)


def ixi_heads(folder: Path) -> list[LabelledHead]:
    heads = []
    for path in sorted(folder.glob("*_T1.nii.gz")):
        name = path.name.removesuffix("_T1.nii.gz")
        labels = read_nifti(folder / f"{name}_labels.nii.gz")
        heads.append(LabelledHead(name, read_nifti(path), labels.with_values(labels.values.astype(np.uint8))))
    return heads


def as_series(modality: str, volume: Volume) -> Series:
    """An MR whose headers say nothing, or a PET of FDG."""
    return Series(
        uid=modality,
        modality=modality,
        frame_of_reference_uid="",
        grid=volume.grid,
        largest_step_mm=float(volume.grid.spacing_mm[0]),
        load=lambda: volume,
        load_relative=lambda: volume,
        pet=PetFacts(FDG, None) if modality == "PT" else None,
        mr=MrFacts() if modality == "MR" else None,
    )


def analyzed(modality: str, volume: Volume) -> Outcome:
    outcome = Brain().analyze(StudyImages((as_series(modality, volume),)))
    if isinstance(outcome, Declined):
        raise NotEligible(outcome.reasons[modality])
    return outcome
