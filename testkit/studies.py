"""Synthetic studies as lists of datasets that a test may alter."""

import copy
import random
import zlib
from functools import cache

import numpy as np
from pydicom import Dataset, uid

from cbir_node.demo.phantoms.chest_lesions import Pattern
from cbir_node.demo.phantoms.chest_study import chest_study
from cbir_node.dicom.files.instances import encoded
from cbir_node.dicom.files.synthesis import SyntheticStudy, synthesize
from cbir_node.dicom.files.tags import dataset_of
from cbir_node.dicom.volumes import folders
from cbir_node.dicom.volumes.inventory import Inventory
from cbir_node.imaging.volume import Grid, Volume
from testkit.study_folders import read_study

PATTERN = Pattern("right", "lung", "none")


@cache
def chest(seed=1, pattern=PATTERN):
    return chest_study(seed, pattern, coarse=True)


def images_of(study, **volumes):
    """`study` is a number or a `SyntheticStudy`."""
    study = SyntheticStudy.numbered(study) if isinstance(study, int) else study
    series = (marked(study, list(synthesize(study, name, volume))) for name, volume in volumes.items())
    return [image for images in series for image in images]


def marked(study, images):
    """Write the accession into the lowest bits of 16 pixels in a corner, unless it is study 1.

    Studies with the same pixels count as one patient's, and tests give many patients one phantom.
    """
    if study.accession != SyntheticStudy.numbered(1).accession:
        pixels = np.frombuffer(images[-1].PixelData, "<i2").copy()
        mark = zlib.crc32(study.accession.encode()) >> np.arange(0, 32, 2) & 3
        pixels[:16] ^= mark[: len(pixels)].astype("<i2")
        images[-1].PixelData = pixels.tobytes()
    return images


def pet_ct(study, seed=1, pattern=PATTERN):
    made = chest(seed, pattern)
    return images_of(study, CT=made.ct, PT=made.pet)


def only(modality, images):
    return [image for image in images if image.Modality == modality]


def block(modality, slices=12):
    """A small series with one bright voxel, at `BRIGHT_MM`."""
    values = np.full((slices, 16, 20), 1 if modality == "PT" else -200, np.float32)
    values[4, 5, 6] = 8 if modality == "PT" else 900
    return images_of(
        1,
        **{
            modality: Volume(
                values, Grid.axial(values.shape, (3, 2, 1.5), (-10, 20, -100)).index_to_patient_mm
            )
        },
    )


BRIGHT_MM = (-1, 30, -88)


def altered(images, **values):
    """None deletes a tag. A tag of the injection is set there."""
    for image in images:
        for keyword, value in values.items():
            is_injection = (
                keyword.startswith(("Radiopharmaceutical", "Radionuclide")) and "Information" not in keyword
            )
            target = (
                image.get("RadiopharmaceuticalInformationSequence", [Dataset()])[0] if is_injection else image
            )
            if value is None:
                target.pop(keyword, None)
            else:
                setattr(target, keyword, value)
    return images


def enhanced_pet(images):
    """The same slices as the shuffled frames of one Enhanced PET, each with its own slope."""
    images = random.Random(0).sample(images, len(images))
    first, whole = images[0], copy.deepcopy(images[0])
    whole.SOPClassUID, whole.NumberOfFrames = uid.EnhancedPETImageStorage, len(images)
    whole.PixelData = b"".join(image.PixelData for image in images)
    whole.SharedFunctionalGroupsSequence = [
        dataset_of(
            PixelMeasuresSequence=[dataset_of(PixelSpacing=first.PixelSpacing)],
            PlaneOrientationSequence=[dataset_of(ImageOrientationPatient=first.ImageOrientationPatient)],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        dataset_of(
            PlanePositionSequence=[dataset_of(ImagePositionPatient=image.ImagePositionPatient)],
            RealWorldValueMappingSequence=[
                dataset_of(
                    RealWorldValueSlope=float(image.RescaleSlope),
                    RealWorldValueIntercept=0.0,
                    MeasurementUnitsCodeSequence=[dataset_of(CodeValue="Bq/ml")],
                )
            ],
        )
        for image in images
    ]
    classic = "Units CorrectedImage DecayCorrection RescaleSlope ImagePositionPatient PixelSpacing"
    altered([whole], **dict.fromkeys(classic.split()), RadionuclideTotalDose=300, SeriesTime="150000")
    return altered(
        [whole], AttenuationCorrected="YES", DecayCorrected="YES", DecayCorrectionDateTime="20240115110000"
    )


def write(folder, images):
    folder.mkdir(parents=True, exist_ok=True)
    start = len(list(folder.iterdir()))
    for number, image in enumerate(images, start):
        (folder / f"{number:04}").write_bytes(encoded(image))
    return folder


def entries(folder):
    (paths,) = folders.scan([folder]).studies.values()
    return list(Inventory.of(folders.load(paths).instances).entries.values())


def loaded(folder):
    (series,) = read_study(folder).series
    return series.load()


def brightest_mm(volume):
    return volume.grid.to_patient(np.unravel_index(volume.values.argmax(), volume.values.shape))
