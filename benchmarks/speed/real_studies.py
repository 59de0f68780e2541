"""The real studies, copied under new UIDs and sent by DCMTK, and the standard parts that take them."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pydicom
import SimpleITK as sitk
from pydicom import uid

from cbir_node.dicom.files.instances import read_instance
from cbir_node.dicom.files.pixels import stored_values
from cbir_node.extents import Extent
from testkit import programs
from testkit.data import real_data

STUDIES = {
    "PET-CT": ("petct-thorax", "."),
    "chest CT": ("chest-ct", "LIDC-IDRI-0010/CT"),
    "brain MR": ("brain-mr-dicom", "dicom"),
}


class Copy(NamedTuple):
    uid: str
    paths: list[Path]


def files_of(study: str) -> list[Path]:
    name, part = STUDIES[study]
    return sorted((real_data(name) / part).rglob("*.dcm"))


def copy_of(study: str, number: int, folder: Path) -> Copy:
    """Make, or find, a copy of a real study as another patient's. The parts of one run share the copies.

    One pixel of each series differs, or the node would take all the copies for one patient's.
    """
    study_uid = uid.generate_uid(entropy_srcs=[study, str(number)])
    target = folder.parent / "copies" / study / str(number)
    if not target.exists():
        scratch, originals = Path(tempfile.mkdtemp(dir=folder)), files_of(study)
        middles = {(own := list(group))[len(own) // 2] for _, group in groupby(originals, lambda p: p.parent)}
        for place, path in enumerate(originals):
            dataset = pydicom.dcmread(path)
            dataset.StudyInstanceUID = dataset.PatientID = dataset.PatientName = study_uid
            if path in middles and dataset.Modality in ("CT", "MR", "PT"):
                values = stored_values(read_instance(Extent.whole(path)))
                values[0, 0, number] ^= 1
                dataset.add_new("PixelData", "OW", values.tobytes())
                dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            pydicom.dcmwrite(scratch / f"{place:04}.dcm", dataset)
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.rename(target)
        os.sync()
    paths = sorted(target.iterdir())
    for path in paths:
        path.read_bytes()  # or whichever side is sent them first would wait for the disk
    return Copy(study_uid, paths)


def send(port: int, paths: Sequence[Path], associations: int = 1) -> float:
    """Seconds until DCMTK has had every instance acknowledged."""
    command = [programs.program("storescu"), "-R", "-aec", "CBIR", "127.0.0.1", str(port)]
    if pydicom.dcmread(paths[0], stop_before_pixels=True).file_meta.TransferSyntaxUID == uid.JPEGLSLossless:
        command.append("-xt")
    environment = {**os.environ, "TCP_NODELAY": "1"}
    began = time.perf_counter()
    senders = [
        subprocess.Popen([*command, *paths[n::associations]], env=environment) for n in range(associations)
    ]
    assert [sender.wait() for sender in senders] == [0] * associations
    return time.perf_counter() - began


def tuned_orthanc(folder: Path) -> programs.Orthanc:
    options = {"MaximumPduLength": 131072, "StoreMD5ForAttachments": False, "SyncStorageArea": True}
    return programs.Orthanc(folder / "orthanc", programs.free_port(), **options)


def simpleitk_load(folder: Path) -> sitk.Image:
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
