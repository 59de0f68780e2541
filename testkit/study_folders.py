"""One study as a folder of DICOM files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from cbir_node.dicom.files.instances import encoded
from cbir_node.dicom.files.synthesis import SyntheticStudy, study_datasets
from cbir_node.dicom.volumes.folders import load, scan
from cbir_node.dicom.volumes.inventory import Inventory
from cbir_node.domain.study import StudyImages
from cbir_node.errors import Refused
from cbir_node.imaging.volume import Volume


def read_study(folder: Path) -> StudyImages:
    """Read the one study in a folder, as the analyses see it."""
    studies = scan([folder]).studies
    if len(studies) != 1:
        raise Refused(f"{folder} holds {len(studies)} studies, not one.")
    return Inventory.of(load(*studies.values()).instances).images


def write_study(
    folder: Path, study: SyntheticStudy, volumes: Mapping[str, Volume], calipers_mm: Sequence[ArrayLike] = ()
) -> Path:
    """Write what `study_files` makes, with a folder for each modality."""
    for dataset in study_datasets(study, volumes, calipers_mm):
        (folder / dataset.Modality).mkdir(parents=True, exist_ok=True)
        number = dataset.SeriesNumber if dataset.Modality == "PR" else dataset.InstanceNumber
        (folder / dataset.Modality / f"{number:04}.dcm").write_bytes(encoded(dataset))
    return folder
