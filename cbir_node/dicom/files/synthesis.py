"""Volumes written as the classic DICOM series that a scanner would have made of them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import format_number_as_ds

from cbir_node.dicom.files.instances import encoded
from cbir_node.dicom.files.synthetic_marks import graphic, presentation_state
from cbir_node.dicom.files.tags import dataset_of, decimal_strings
from cbir_node.domain.patient import Patient
from cbir_node.imaging.volume import Volume

_CLASSES = {
    "CT": uid.CTImageStorage,
    "PT": uid.PositronEmissionTomographyImageStorage,
    "MR": uid.MRImageStorage,
}
_WEIGHT_KG, _DOSE_BQ, _HALF_LIFE_S, _UPTAKE_S = 75, 300e6, 6586.2, 3600
_MR_HEADER: dict[str, object] = {
    "MRAcquisitionType": "3D",
    "ScanningSequence": ["GR", "IR"],
    "EchoTime": 3,
    "RepetitionTime": 2300,
    "InversionTime": 900,
}
_BQML_PER_SUV = _DOSE_BQ * math.pow(2, -_UPTAKE_S / _HALF_LIFE_S) / (1000 * _WEIGHT_KG)


@dataclass(frozen=True, slots=True)
class SyntheticStudy:
    """The identity of a made-up study.

    Every UID follows from the accession, so writing a study again gives the same bytes.
    """

    patient: Patient
    accession: str
    day: date = date(2024, 1, 15)

    @classmethod
    def numbered(cls, number: int) -> "SyntheticStudy":
        born = f"{1940 + number % 30}{1 + number % 12:02}{1 + number % 28:02}"
        patient = Patient(f"SYN{number:05}", "", f"Synthetic^Phantom{number:05}", born, "FM"[number % 2])
        return cls(patient, f"ACC{number:05}")

    @property
    def uid(self) -> str:
        return self.derived_uid("study")

    def derived_uid(self, *parts: object) -> str:
        return uid.generate_uid(entropy_srcs=[repr((self.accession, *parts))])


def study_files(
    study: SyntheticStudy, volumes: Mapping[str, Volume], calipers_mm: Sequence[ArrayLike] = ()
) -> list[bytes]:
    """Make the files of a DICOM study from volumes.

    `volumes` has a `CT` in HU, a `PT` in SUVbw of FDG, a T1 `MR`, or several in one frame of reference.
    Each of `calipers_mm`, (2, 3), becomes a presentation state on the first volume.
    """
    return list(map(encoded, study_datasets(study, volumes, calipers_mm)))


def caliper_state(images: Sequence[Dataset], volume: Volume, line_mm: ArrayLike, number: int = 1) -> Dataset:
    """Make the presentation state of one caliper, (2, 3), on the images of a volume."""
    ends = volume.grid.to_index(line_mm)
    return presentation_state(images[round(ends[:, 0].mean())], [graphic(ends[:, :0:-1] + 0.5)], number)


def study_datasets(
    study: SyntheticStudy, volumes: Mapping[str, Volume], calipers_mm: Sequence[ArrayLike]
) -> Iterator[Dataset]:
    for place, (modality, volume) in enumerate(volumes.items()):
        if place or not len(calipers_mm):
            yield from synthesize(study, modality, volume)
        else:
            yield from (images := list(synthesize(study, modality, volume)))
            yield from (caliper_state(images, volume, line, n) for n, line in enumerate(calipers_mm, 1))


def synthesize(study: SyntheticStudy, modality: str, volume: Volume, *, series: int = 1) -> Iterator[Dataset]:
    values = volume.values * _BQML_PER_SUV if modality == "PT" else volume.values
    series_peak = float(np.abs(values).max()) if modality == "MR" else 0
    for index, plane in enumerate(values):
        image = _series_header(study, modality, volume, series)
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        image.SOPInstanceUID = study.derived_uid(modality, series, index)
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = decimal_strings(volume.grid.to_patient((index, 0, 0)))
        peak = float(np.abs(plane).max()) if modality == "PT" else series_peak
        image.RescaleSlope = format_number_as_ds(peak / 32000 if peak > 1e-6 else 1.0)
        image.RescaleIntercept = 0
        image.PixelData = np.rint(plane / float(image.RescaleSlope)).astype("<i2").tobytes()
        if modality == "PT":
            image.ImageIndex = index + 1
        yield image


def _series_header(study: SyntheticStudy, modality: str, volume: Volume, series: int) -> Dataset:
    grid, patient, day = volume.grid, study.patient, f"{study.day:%Y%m%d}"
    directions = grid.index_to_patient_mm[:3, :3] / grid.spacing_mm
    values: dict[str, object] = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": _CLASSES[modality],
        "Modality": modality,
        "Manufacturer": "Synthetic",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"][: 2 if modality == "PT" else 3],
        "PatientID": patient.id,
        "PatientName": patient.name,
        "PatientBirthDate": patient.birth_date,
        "PatientSex": patient.sex,
        "PatientWeight": _WEIGHT_KG,
        "AccessionNumber": study.accession,
        "StudyInstanceUID": study.uid,
        "StudyID": "1",
        "StudyDescription": "Synthetic study",
        "ReferringPhysicianName": "",
        "SeriesInstanceUID": study.derived_uid(modality, series),
        "SeriesNumber": 10 * list(_CLASSES).index(modality) + series,
        "SeriesDescription": f"Synthetic {modality}",
        "FrameOfReferenceUID": study.derived_uid("frame"),
        "PositionReferenceIndicator": "",
        **dict.fromkeys(("StudyDate", "SeriesDate", "AcquisitionDate"), day),
        **dict.fromkeys(("StudyTime", "SeriesTime", "AcquisitionTime"), "110000"),
        "ImageOrientationPatient": decimal_strings(np.concatenate([directions[:, 2], directions[:, 1]])),
        "PixelSpacing": decimal_strings(grid.spacing_mm[1:]),
        "SliceThickness": format_number_as_ds(float(grid.spacing_mm[0])),
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
    }
    if patient.issuer:
        values["IssuerOfPatientID"] = patient.issuer
    return dataset_of(**values, **{"CT": {}, "PT": _pet_header(grid.shape[0]), "MR": _MR_HEADER}[modality])


def _pet_header(slices: int) -> dict[str, object]:
    injection = Dataset()
    injection.Radiopharmaceutical = "Fluorodeoxyglucose"
    injection.RadiopharmaceuticalStartTime = "100000"
    injection.RadionuclideTotalDose = _DOSE_BQ
    injection.RadionuclideHalfLife = _HALF_LIFE_S
    return {
        "RadiopharmaceuticalInformationSequence": [injection],
        "SeriesType": ["STATIC", "IMAGE"],
        "Units": "BQML",
        "CorrectedImage": ["DECY", "ATTN", "SCAT"],
        "DecayCorrection": "START",
        "FrameReferenceTime": 90_000,
        "ActualFrameDuration": 180_000,
        "NumberOfSlices": slices,
    }
