"""Which lesions count as alike: by the headers, and by the pixels of real images where those are silent."""

import numpy as np
import pytest

from cbir_node.analyses.lesion.groups import group_of
from cbir_node.analyses.lesion.marks import Lesion, Origin
from cbir_node.demo.phantoms.marked_head import marked_head
from cbir_node.domain.study import MrFacts
from cbir_node.imaging.nifti import read_nifti
from cbir_node.imaging.volume import Volume
from testkit.folds import read_labels
from testkit.marked_studies import GRID, spot, tumor_slice
from testkit.study_folders import read_study
from testkit.volumes import series

BLANK = Volume(np.zeros(GRID.shape, np.float32), GRID.index_to_patient_mm)


def group(modality, image, mask, **facts):
    return group_of(Lesion(series("1", modality, image, **facts), mask, Origin.MASK), image)


@pytest.mark.parametrize(
    ("facts", "name"),
    [
        ({"body_part": "BRAIN", "description": "t2_tirm_tra_dark-fluid"}, "the head, FLAIR"),
        ({"body_part": "BRAIN", "description": "Ax T1 FLAIR +C"}, "the head, T1 with contrast"),
        ({"protocol": "MRI KNEE LEFT", "description": "pd_tse_fs_sag"}, "the limb, proton density"),
        ({"body_part": "PROSTATE", "description": "ep2d_diff_b800_ADC"}, "the pelvis, ADC"),
        ({"body_part": "LSPINE", "mr": MrFacts(echo_ms=110, repetition_ms=3000)}, "the spine, T2"),
        (
            {"body_part": "LIVER", "description": "vibe pre", "has_contrast_agent": True},
            "the abdomen, T1 without contrast",
        ),
        (
            {"body_part": "BREAST", "description": "T1 dyn", "has_contrast_agent": True},
            "the breast, T1 with contrast",
        ),
        ({}, "an unknown part of the body, weighting unknown"),
    ],
)
def test_the_headers_decide_where_they_speak(facts, name):
    found = group("MR", BLANK, spot(BLANK, (0, 0, 0)), **facts)
    assert found.name == f"MR of {name}" and not found.basis


def test_what_was_assumed_or_judged_is_said():
    assert "none was assumed" in group("CT", BLANK, spot(BLANK, (0, 0, 0)), body_part="KNEE").basis
    head = marked_head(1, "glioma")
    found = group("MR", head.mr, head.tumor)
    assert found.name == "MR of the head, T1 with contrast"
    assert "judged the part of the body, the weighting and the contrast from the pixels" in found.basis
    assert found.side == ("left" if head.caliper_mm[0, 0] > 0 else "right")


def test_real_heads_without_headers_are_told_by_their_contrast(real_data):
    folder = real_data("brain-tumors")
    names = [group("MR", *tumor_slice(folder, row["slice_key"])).name for row in read_labels(folder)[::60]]
    assert names.count("MR of the head, T1 with contrast") >= 0.9 * len(names)
    native = read_nifti(next(iter(sorted(real_data("brain-mr-ixi").glob("*_T1.nii.gz"))))).canonical()
    place_mm = native.grid.bounds_mm.mean(axis=0) + np.array([25, 0, 30])
    assert group("MR", native, spot(native, place_mm)).name == "MR of the head, T1 without contrast"


def test_a_chest_ct_runs_on_into_the_abdomen_and_shows_its_contrast(real_data):
    (ct,) = read_study(real_data("chest-ct") / "LIDC-IDRI-0006" / "CT").series
    image, (low_mm, high_mm) = ct.load(), ct.grid.bounds_mm
    places_mm = ((low_mm + high_mm) / 2 + np.array([0, 0, rise_mm]) for rise_mm in (60, -130))
    names = [group("CT", image, spot(image, place), body_part="CHEST").name for place in places_mm]
    assert names == ["CT of the chest, with contrast", "CT of the abdomen, with contrast"]


@pytest.mark.parametrize(
    ("facts", "appearance"),
    [
        *(
            ({"description": one}, "without contrast")
            for one in ("W/O IV CONTRAST", "NO IV CONTRAST", "POST OP")
        ),
        *(({"description": one}, "with contrast") for one in ("PRE-OP +C", "PREOP GD", "POST OP POST")),
        ({"description": "Iodine +C", "is_spectral": True}, "with contrast, material map"),
        ({"description": "MIP +C"}, "with contrast, projection"),
    ],
)
def test_a_description_is_read_as_it_was_meant(facts, appearance):
    found = group("CT", BLANK, spot(BLANK, (0, 0, 0)), body_part="KNEE", **facts)
    assert found.name == f"CT of the limb, {appearance}"
