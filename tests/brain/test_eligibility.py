import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from cbir_node.analyses.brain.analysis import Brain
from cbir_node.analyses.brain.icbm import atlas_file
from cbir_node.analyses.brain.series_choice import preference
from cbir_node.analyses.contract import Declined
from cbir_node.demo.phantoms.brain import synthetic_head
from cbir_node.domain.study import MrFacts, PetFacts, StudyImages
from cbir_node.errors import NotEligible, Refused
from cbir_node.imaging.itk import to_itk
from cbir_node.imaging.masks import dilated
from cbir_node.imaging.nifti import read_nifti
from cbir_node.imaging.volume import Grid, Volume
from testkit.brain_changes import turned
from testkit.heads import analyzed, as_series
from testkit.study_folders import read_study


def unloadable(modality, shape=(160, 200, 200), spacing_mm=1.0, **facts):
    def load():
        raise AssertionError("The headers should have been enough.")

    grid = Grid.axial(shape, spacing_mm, (0, 0, 0))
    volume = Volume(np.broadcast_to(np.float32(0), shape), grid.index_to_patient_mm)
    return replace(as_series(modality, volume), load=load, **facts)


def reason_for(series):
    declined = Brain().analyze(StudyImages((series,)))
    assert isinstance(declined, Declined)
    return declined.reasons[series.uid]


def without_tracer(pet):
    return replace(as_series("PT", pet), pet=PetFacts(None, "PatientWeight is missing."))


@pytest.mark.parametrize(
    ("series", "reason"),
    [
        (unloadable("MR", mr=MrFacts(acquisition_type="2D")), "2D"),
        (unloadable("MR", mr=MrFacts(contrast="FLUID_ATTENUATED")), "FLUID_ATTENUATED"),
        (unloadable("MR", mr=MrFacts(echo_ms=390)), "390 ms"),
        (unloadable("MR", mr=MrFacts(scanning_sequence=("EP",))), "echo planar"),
        (unloadable("MR", image_type=("ORIGINAL", "PRIMARY", "P")), "ImageType"),
        (unloadable("MR", (30, 200, 200), (5, 1, 1)), "5.0 mm apart"),
        (unloadable("MR", (40, 200, 200)), "span 40 mm"),
        (unloadable("PT", pet=PetFacts("florbetapir", None)), "florbetapir"),
        (unloadable("PT", (300, 128, 128), 3), "span 900 mm"),
    ],
)
def test_headers_that_tell_spare_the_loading(series, reason):
    assert reason in reason_for(series)


def test_a_plain_original_t1_is_preferred():
    ranked = [
        unloadable("MR", description="MPRAGE"),
        unloadable("MR", spacing_mm=1.2, description="T1 SPACE"),
        unloadable("MR", image_type=("DERIVED",)),
        unloadable("MR", spacing_mm=0.8, description="MPRAGE +C"),
    ]
    assert sorted([*ranked[2:], *ranked[1::-1]], key=preference) == ranked


@pytest.mark.parametrize(
    "path",
    [
        "mr-not-a-brain",
        "mr-enhanced/T1W_FFE_enhanced.dcm",
        "mr-enhanced/T1W_TSE_enhanced.dcm",
        "petct-no-thorax",
    ],
)
def test_a_melon_phantoms_and_a_limb_are_declined(real_data, path):
    study = read_study(real_data("odd-series") / path)
    declined = Brain().analyze(study)
    assert isinstance(declined, Declined)
    assert declined.reasons.keys() == {series.uid for series in study.of("MR") + study.of("PT")} != set()


@pytest.mark.parametrize("shades", [(1, 0.55, 0.35), (0.05, 1, 0.75)], ids=["T2", "FLAIR"])
def test_the_pixels_tell_other_weightings(heads, shades):
    t1, labels = heads[0].t1, heads[0].labels.values
    white = np.isin(labels, range(81, 96))
    csf = np.isin(labels, (0, 4, 11, 49, 50, 51, 52))
    values = np.select([csf, white], [shades[0], shades[2]], shades[1]) * (t1.values > 0.1 * t1.values.max())
    assert "not a T1" in reason_for(as_series("MR", t1.with_values(values.astype(np.float32))))


def test_a_pet_without_weight_or_tracer_is_judged_by_its_pattern(pets):
    assert "name no tracer" in Brain().analyze(StudyImages((without_tracer(pets[0]),))).notes[-1]
    # Amyloid tracers bind to white matter, as a blurred T1 shows it.
    assert "another tracer" in reason_for(without_tracer(synthetic_head(0).t1))


def test_an_unnamed_tracer_that_favors_the_scalp_is_declined():
    pet = synthetic_head(0).pet
    brain = dilated(pet.values > 0.3 * pet.values.max(), pet.grid.spacing_mm, 5)
    values = np.where(brain, pet.values, np.maximum(pet.values, 0.5 * pet.values.max()))
    assert "gray matter to scalp" in reason_for(without_tracer(pet.with_values(values)))


def test_a_head_that_faces_backward_is_refused_and_never_mirrored(pets, heads):
    for modality, volume in (("PT", pets[0]), ("MR", heads[0].t1)):
        with pytest.raises(NotEligible, match=r"turned by 1[78]\d degrees"):
            analyzed(modality, turned(volume, (0, 0, 180)))


def test_a_scan_of_part_of_the_brain_is_refused(pets):
    with pytest.raises(NotEligible, match="miss"):
        analyzed("PT", pets[0].cropped(pets[0].grid.box((-200, -200, -200), (200, 200, 45))))


@pytest.mark.parametrize("modality", ["MR", "PT"])
@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_blank_images_are_declined(modality, value):
    volume = Volume(
        np.full((80, 80, 80), value, np.float32), Grid.axial((80, 80, 80), 2, (0, 0, 0)).index_to_patient_mm
    )
    assert "blank" in reason_for(as_series(modality, volume))


def own_atlas(folder, volume):
    sitk.WriteImage(to_itk(volume.with_values(volume.values.astype(np.uint8))), str(folder / "own.nii.gz"))
    return folder / "own.nii.gz"


def test_a_site_can_name_its_own_atlas(tmp_path, pets, pet_cases):
    atlas = own_atlas(tmp_path, read_nifti(atlas_file()))
    with pytest.raises(Refused, match=r"own\.csv"):
        _ = Brain(atlas).reference
    rows = ["35,a,L,deep", "76,a,R,deep", "27,b,L,cortex", "68,b,R,cortex", "83,c,B,deep"]
    (tmp_path / "own.csv").write_text("\n".join(["id,label,hemisphere,structure", *rows]))
    outcome = Brain(atlas).analyze(StudyImages((as_series("PT", pets[0]),)))
    assert {finding.name for finding in outcome.findings} == {
        "left a",
        "right a",
        "left b",
        "right b",
        "c",
        "cerebellum",
    }
    assert "this atlas needs norms" in outcome.searched and not any(one.deviates for one in outcome.findings)
    assert outcome.cases[0].group != pet_cases[0].group


def test_a_mirrored_atlas_is_refused(tmp_path):
    atlas = own_atlas(tmp_path, read_nifti(atlas_file()).moved(np.diag([-1.0, 1, 1, 1])))
    shutil.copy(atlas_file().with_name("atlas-desikankilliany.csv"), tmp_path / "own.csv")
    with pytest.raises(Refused, match="other side"):
        _ = Brain(atlas).reference
