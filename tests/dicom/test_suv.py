"""SUVbw in every convention, and a refusal that names the tag wherever it would be doubtful."""

import math
from datetime import datetime, timedelta

import nibabel as nib
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.sr.codedict import codes

from cbir_node.dicom.files.tags import Tags, dataset_of
from cbir_node.dicom.volumes.pet.suv import suv_factors
from cbir_node.domain.quantities import QUANTITIES
from cbir_node.errors import NotEligible, Refused
from cbir_node.services.admin.convert import convert
from testkit.studies import altered, block, enhanced_pet, entries, loaded, write
from testkit.study_folders import read_study

REFERENCE = [
    "0_0",
    "1_0",
    *(f"2_{n}" for n in range(6)),
    *(f"3_{n}" for n in range(5)),
    "4_0",
    "4_1",
    "4_2",
    "5_0",
]
REAL_FACTOR = 4.2111e-4
FDG_CODE = [dataset_of(CodeValue="C-B1031", CodingSchemeDesignator="SRT")]
RATE = math.log(2) / 6586.2


def factors(images):
    return suv_factors([Tags((image,)) for image in images])


def in_mask(image, mask):
    voxels = nib.affines.apply_affine(
        np.linalg.inv(image.affine) @ mask.affine, np.argwhere(mask.get_fdata() > 0)
    )
    return image.get_fdata()[tuple(voxels.round().astype(int).T)]


@pytest.mark.parametrize("name", REFERENCE)
def test_the_reference_objects(name, real_data, tmp_path):
    folder = real_data("suv-reference") / f"DRO_{name}"
    convert(folder / "PT", tmp_path / "suv.nii")
    values = in_mask(nib.load(tmp_path / "suv.nii"), nib.load(folder / "mask" / "DRO_mask.nii.gz"))
    expected = (0.189, 0.985, 3.977) if name == "2_3" else (0.2, 1.0, 4.0)
    assert (values.min(), np.median(values), values.max()) == pytest.approx(expected, abs=0.002)


@pytest.fixture
def real_headers(real_data):
    paths = sorted((real_data("petct-thorax") / "PT_1_PET-AC").iterdir())
    return [pydicom.dcmread(path, stop_before_pixels=True) for path in paths]


def without_private_tags(images):
    for image in images:
        image.remove_private_tags()
    return images


@pytest.mark.parametrize("has_private_tags", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"SeriesTime": "153000"},
        {"SeriesDate": "19600118", "SeriesTime": "080000"},
        {"SeriesDate": "***", "AcquisitionDate": "***"},
    ],
)
def test_the_real_study_whose_private_date_is_23_days_off(real_headers, change, has_private_tags):
    images = altered(real_headers if has_private_tags else without_private_tags(real_headers), **change)
    assert factors(images) == pytest.approx([REAL_FACTOR] * 135, rel=1e-4)


def test_a_later_bed_alone_is_right_or_refused(real_headers):
    last_bed = [image for image in real_headers if image.FrameReferenceTime == 606000]
    assert factors(last_bed)[0] == pytest.approx(REAL_FACTOR, rel=1e-4)
    with pytest.raises(NotEligible, match="SeriesTime"):
        factors(altered(without_private_tags(last_bed), SeriesTime="153000"))


@given(
    injected=st.datetimes(datetime(2020, 1, 1), datetime(2030, 1, 1)).map(
        lambda moment: moment.replace(microsecond=0)
    ),
    uptake_s=st.integers(600, 4 * 3600),
    correction=st.sampled_from(["ADMIN", "START", "NONE"]),
    vendor=st.sampled_from(["GE MEDICAL SYSTEMS", "SIEMENS", "Philips"]),
    rewritten_s=st.sampled_from([0, 1800, 90_000]),
    has_date=st.booleans(),
    in_mbq=st.booleans(),
)
def test_any_clock_and_convention_gives_the_planted_suv(
    injected, uptake_s, correction, vendor, rewritten_s, has_date, in_mbq
):
    """Three beds of 200 s that hold an SUV of 1, at any time of day, so across midnight too."""
    scanned = injected + timedelta(seconds=uptake_s)
    series = scanned + timedelta(seconds=rewritten_s)
    images, becquerels = altered(block("PT")[:3], Manufacturer=vendor, DecayCorrection=correction), []
    altered(images, SeriesDate=f"{series:%Y%m%d}", SeriesTime=f"{series:%H%M%S}", ActualFrameDuration=200_000)
    altered(images, CorrectedImage=["ATTN"] if correction == "NONE" else ["ATTN", "DECY"])
    altered(images, PatientWeight=80, RadionuclideTotalDose=250 if in_mbq else 250e6, NumberOfSlices=3)
    altered(images, RadiopharmaceuticalStartTime=None if has_date else f"{injected:%H%M%S}")
    altered(images, RadiopharmaceuticalStartDateTime=f"{injected:%Y%m%d%H%M%S}" if has_date else None)
    for bed, image in enumerate(images):
        begun = scanned + timedelta(seconds=200 * bed)
        image.AcquisitionDate, image.AcquisitionTime = f"{begun:%Y%m%d}", f"{begun:%H%M%S}"
        image.FrameReferenceTime = 1000 * (200 * bed + (0 if vendor.startswith("GE") else 99.8))
        seconds = {"ADMIN": [0], "START": [uptake_s], "NONE": uptake_s + 200 * bed + np.linspace(0, 200)}[
            correction
        ]
        becquerels.append(250e6 / 80_000 * np.exp(-RATE * np.array(seconds)).mean())
    assert np.multiply(factors(images), becquerels) == pytest.approx(1, rel=1e-3)


def test_an_injection_before_midnight_for_a_scan_after_it():
    images = altered(
        block("PT"), SeriesTime="003000", AcquisitionTime="003000", RadiopharmaceuticalStartTime="233000"
    )
    assert factors(images) == pytest.approx(factors(block("PT")))


@pytest.mark.parametrize(
    "change",
    [
        {"PatientWeight": 75_000},
        {"RadionuclideTotalDose": 300},
        {"RadiopharmaceuticalStartDateTime": "20240116100000"},
        {"RadiopharmaceuticalStartDateTime": "20240115090000+0000", "TimezoneOffsetFromUTC": "+0100"},
        {"SeriesTime": None},
    ],
)
def test_other_spellings_of_the_same_facts(change):
    assert factors(altered(block("PT"), **change)) == pytest.approx(factors(block("PT")), rel=1e-3)


@pytest.mark.parametrize(
    ("change", "tag"),
    [
        *(({"PatientWeight": value}, "PatientWeight") for value in (None, "", 0, -70, 900)),
        *(
            ({"RadionuclideTotalDose": value}, "RadionuclideTotalDose")
            for value in (None, 0, 10, 370_000, 3e14)
        ),
        *(({"RadionuclideHalfLife": value}, "RadionuclideHalfLife") for value in (None, 109.77)),
        *(
            ({"RadiopharmaceuticalStartTime": value}, "RadiopharmaceuticalStartTime")
            for value in (None, "113000", "000000")
        ),
        ({"RadiopharmaceuticalStartDateTime": "20240115091500"}, "disagree"),
        ({"SeriesTime": "103000"}, "SeriesTime"),
        ({"DecayCorrection": None}, "DecayCorrection"),
        ({"CorrectedImage": ["ATTN"]}, "DECY"),
        ({"DecayCorrection": "NONE"}, "DECY"),
        ({"RadiopharmaceuticalStartTime": "110030"}, "RadiopharmaceuticalStartTime"),
        ({"Units": "CNTS", "Manufacturer": "Philips"}, "7053,1000"),
        ({"Units": "1CM"}, "Units"),
        ({"Units": "GML", "SUVType": "LBM"}, "PatientSize"),
        ({"Units": "GML"}, "mean SUV"),
        ({"RescaleSlope": None}, "RescaleSlope"),
        ({"LossyImageCompression": "01"}, "LossyImageCompression"),
    ],
)
def test_a_doubtful_suv_is_refused_by_name_and_nothing_is_written(change, tag, tmp_path):
    with pytest.raises(Refused, match=tag):
        convert(write(tmp_path / "in", altered(block("PT"), **change)), tmp_path / "out.nii.gz")
    assert not (tmp_path / "out.nii.gz").exists()


def test_a_weight_that_differs_between_slices_is_refused():
    images = block("PT")
    altered(images[5:], PatientWeight=90)
    with pytest.raises(NotEligible, match="PatientWeight differs"):
        factors(images)


def test_a_pet_without_suv_still_loads_in_relative_values(tmp_path):
    (series,) = read_study(write(tmp_path, altered(block("PT"), PatientWeight=None))).series
    values = series.load_relative().values
    assert "PatientWeight" in series.pet.suv_refusal and values.max() / values.min() == pytest.approx(
        8, rel=1e-3
    )


def test_philips_counts_keep_their_factor_when_the_vr_is_lost(tmp_path):
    images = altered(block("PT"), Units="CNTS", Manufacturer="Philips Medical Systems")
    for image in images:
        image.add_new(0x70531000, "DS", f"{factors(block('PT', 5))[0]:.8f}")
        image.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    assert loaded(write(tmp_path, images)).values.max() == pytest.approx(8, rel=1e-3)


def test_pet_in_suv_that_still_states_dose_and_weight_is_not_converted_twice(real_data):
    assert loaded(real_data("odd-series") / "petct-no-thorax/PET/image").values.max() == pytest.approx(
        21.676, rel=1e-4
    )


def test_uncorrected_pet_that_lists_attn_is_not_used(real_data):
    (entry,) = entries(real_data("petct-thorax") / "PT_2_PET-NAC")
    assert (
        entry.series is None and "not attenuation corrected" in entry.refusal and "PROPCNTS" in entry.refusal
    )


@pytest.mark.parametrize(
    ("change", "tracer"),
    [
        ({"Radiopharmaceutical": "18F-FDG"}, "FDG"),
        ({"Radiopharmaceutical": "Fludeoxyglucose F 18"}, "FDG"),
        (
            {
                "Radiopharmaceutical": None,
                "RadiopharmaceuticalCodeSequence": [dataset_of(CodeValue="35321007")],
            },
            "FDG",
        ),
        (
            {
                "Radiopharmaceutical": "PSMA-1007",
                "RadiopharmaceuticalCodeSequence": [dataset_of(CodeValue="C-B1031")],
            },
            "PSMA-1007",
        ),
        ({"Radiopharmaceutical": "Sodium fluoride"}, "Sodium fluoride"),
        ({"Radiopharmaceutical": None, "RadionuclideHalfLife": 4057}, "a tracer with a half-life of 4057 s"),
        ({"Radiopharmaceutical": "F-18"}, None),
        *(
            ({"Radiopharmaceutical": name, "RadiopharmaceuticalCodeSequence": FDG_CODE}, "FDG")
            for name in ("Fludésoxyglucose", "フルデオキシグルコース", "Marque inconnue", "Цукор")
        ),
        *(
            ({"Radiopharmaceutical": name}, "FDG")
            for name in (
                "Fluorodésoxyglucose",
                "ﾌﾙﾃﾞｵｷｼｸﾞﾙｺｰｽ",
                "GLUSCAN 500",
                "2-deoxy-2-fluoro-D-glucose",
                "18FFDG",
            )
        ),
        *(
            ({"Radiopharmaceutical": name}, name)
            for name in ("fluorodeoxythymidine", "18F-FDGal", "Unheard-of")
        ),
        ({"Radiopharmaceutical": "FLT", "RadiopharmaceuticalCodeSequence": FDG_CODE}, "FLT"),
        (
            {"Radiopharmaceutical": None, "SeriesDescription": "WB 18F-PSMA AC"},
            "PSMA, by its SeriesDescription",
        ),
        (
            {"Radiopharmaceutical": None, "StudyDescription": "PET/CT FET brain"},
            "FET, by its StudyDescription",
        ),
        ({"ProtocolName": "Ga68_DOTATATE"}, "DOTATATE, by its ProtocolName"),
        ({"StudyDescription": "PET PSMA and FDG", "SeriesDescription": "WB AC FLT 5mm"}, "FDG"),
        ({"Radiopharmaceutical": None, "StudyDescription": "PET CT safety, cholangiocarcinoma"}, None),
    ],
)
def test_the_tracer(change, tracer, tmp_path):
    assert read_study(write(tmp_path, altered(block("PT"), **change))).series[0].pet.tracer == tracer


@pytest.mark.parametrize("acquired", ["105959", "100000"], ids=["its own start", "the scan's start"])
def test_a_late_image_of_a_dynamic_scan_that_began_before_the_injection(acquired):
    images = altered(block("PT"), SeriesTime="100000", RadiopharmaceuticalStartTime="100001")
    altered(images, AcquisitionTime=acquired, FrameReferenceTime=3_689_000)
    assert factors(images) == pytest.approx([75_000 / 300e6] * 12, rel=1e-3)


@pytest.mark.parametrize(
    ("unit", "to_suvbw"),
    [
        ("g/ml{SUVbw}", 1),
        ("{SUVbw}g/ml", 1),
        ("g/ml{SUVlbm}", 75 / 61.667),
        ("g/ml{SUVlbm(James128)}", 75 / 60.278),
        ("g/ml{SUVlbm(Janma)}", 75 / 59.525),
        ("g/ml{SUVibw}", 75 / 77.68),
        ("cm2/ml{SUVbsa}", 75_000 / 19_424),
    ],
)
def test_enhanced_pet_in_each_unit_of_cid_85(unit, to_suvbw, tmp_path):
    (image,) = altered(enhanced_pet(block("PT")), PatientSize=1.8, PatientSex="M")
    for group in image.PerFrameFunctionalGroupsSequence:
        (mapping,) = group.RealWorldValueMappingSequence
        mapping.RealWorldValueSlope *= factors(block("PT", 5))[0]
        keyword = "CodeValue" if len(unit) <= 16 else "LongCodeValue"
        mapping.MeasurementUnitsCodeSequence = [dataset_of(**{keyword: unit})]
    assert loaded(write(tmp_path, [image])).values.max() == pytest.approx(8 * to_suvbw, rel=1e-3)


def test_the_reported_unit_is_that_of_cid_85():
    assert QUANTITIES["suv_max"].ucum == codes.cid85.StandardizedUptakeValueBodyWeight.value


def test_the_real_patients_facts(real_data):
    (series,) = read_study(real_data("petct-thorax") / "PT_1_PET-AC").series
    facts = series.pet.weight_kg, series.pet.height_cm, series.pet.uptake_minutes
    assert facts == pytest.approx((91, 188, 159), abs=0.5) and series.model == "Discovery ST"
