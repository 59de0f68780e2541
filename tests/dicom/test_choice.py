"""Which of a study's series is read follows from what they hold, and never from a UID."""

import numpy as np
import pytest

from cbir_node.analyses.brain.series_choice import objection, preference
from cbir_node.analyses.chest.ct_choice import rank_cts
from cbir_node.analyses.chest.pet_ct_choice import rank_pets
from cbir_node.dicom.files.synthesis import SyntheticStudy, synthesize
from cbir_node.dicom.files.tags import dataset_of
from cbir_node.imaging.volume import Grid, Volume
from testkit.studies import altered, entries, write
from testkit.study_folders import read_study

GRID = Grid.axial((3, 4, 4), 2, (0, 0, 0))
BEST_FIRST = {
    "CT": lambda study: rank_cts(study.of("CT"), largest_step_mm=5, ideal_step_mm=1)[0],
    "PT": lambda study: rank_pets(study.of("PT"))[0],
    "MR": lambda study: sorted(study.of("MR"), key=preference),
}


def series(modality, number, value=1, **values):
    volume = Volume(np.full(GRID.shape, value, np.float32), GRID.index_to_patient_mm)
    images = list(synthesize(SyntheticStudy.numbered(1), modality, volume, series=number))
    return altered(images, **{"SeriesInstanceUID": f"1.2.{number}", "SeriesNumber": 1, **values})


def described(text, **values):
    return {"SeriesDescription": text, **values}


DERIVED = ["DERIVED", "PRIMARY"]
ENERGY = [dataset_of(MonoenergeticEnergyEquivalent=40.0)]


@pytest.mark.parametrize(
    ("modality", "better", "worse"),
    [
        ("PT", described("PET AC EARL", ImageType=DERIVED), described("PET AC")),
        ("PT", described("WB harmonised"), described("Early WB")),
        ("PT", {"ReconstructionMethod": "OSEM3D+TOF 3i21s"}, {"ReconstructionMethod": "PSF+TOF 2i21s"}),
        ("PT", described("WB VPFX"), described("WB Q.Clear")),
        ("MR", described("t1_mprage"), described("t1_mprage", ContrastBolusAgent="Gadovist")),
        ("MR", described("t1 pre", ContrastBolusAgent="Dotarem"), described("t1 post no fatsat")),
        ("MR", described("t1 w/o contrast"), described("t1 +C")),
        ("MR", described("t1", ContrastBolusAgent="NONE"), described("t1", ContrastBolusVolume=7)),
        ("MR", {"ImageType": [*DERIVED, "M", "UNI"]}, {"InversionTime": 700}),
        ("CT", described("Thorax"), described("Thorax MonoE 40keV")),
        ("CT", described("Thorax"), described("Thorax", MultienergyCTCharacteristicsSequence=ENERGY)),
        ("CT", described("Thorax", ImageType=DERIVED), described("Thorax VNC")),
        ("CT", described("VMI 67"), described("VMI 40")),
        ("CT", described("Thorax with iodine"), described("Thorax", LossyImageCompression="01")),
    ],
)
def test_a_stated_rule_chooses_whatever_the_uids_and_the_times(modality, better, worse, tmp_path):
    for number in (1, 3):
        images = series(modality, number, AcquisitionTime="110001", **better) + series(modality, 2, **worse)
        study = read_study(write(tmp_path / str(number), images))
        assert BEST_FIRST[modality](study)[0].uid == f"1.2.{number}"


@pytest.mark.parametrize("modality", BEST_FIRST)
def test_series_that_differ_only_in_their_pixels_are_chosen_by_them(modality, tmp_path):
    chosen = []
    for first, second in ((1, 2), (2, 1)):
        images = series(modality, first, value=2) + series(modality, second, value=3)
        chosen.append(BEST_FIRST[modality](read_study(write(tmp_path / str(first), images)))[0].load())
    np.testing.assert_array_equal(chosen[0].values, chosen[1].values)


@pytest.mark.parametrize(
    "values",
    [
        described("Iodine no Water [mg/ml]"),
        described("Iodine(Water) 1.25mm"),
        described("Z effective"),
        {"ImageType": [*DERIVED, "AXIAL", "MAT_SPECIFIC"]},
    ],
)
def test_a_material_map_is_no_ct(values, tmp_path):
    assert "spectral map" in entries(write(tmp_path, series("CT", 1, **values)))[0].refusal


def test_a_monoenergetic_ct_alone_is_used_and_says_so(tmp_path):
    (entry,) = entries(write(tmp_path, series("CT", 1, **described("MonoE 40keV"))))
    assert entry.series and "40 keV" in entry.stack.remark


@pytest.mark.parametrize(
    ("values", "is_t1"),
    [
        (described("t1_mp2rage_INV1", InversionTime=700), False),
        (described("t1_mp2rage_INV2_ND"), False),
        (described("t1_mp2rage_T1_Images"), False),
        (described("", InversionTime=2500), False),
        (described("t1_mp2rage_UNI-DEN", InversionTime=2500), True),
    ],
)
def test_of_an_mp2rage_only_the_uniform_image_is_a_t1(values, is_t1, tmp_path):
    (mr,) = read_study(write(tmp_path, series("MR", 1, **values))).series
    assert ("not a 3D T1" not in objection(mr)) == is_t1
