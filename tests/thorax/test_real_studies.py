import math

import nibabel
import numpy as np
import pytest

from cbir_node.analyses.chest.pet_ct_choice import choose_pet_ct
from cbir_node.analyses.chest.uptake import lay_pet
from cbir_node.analyses.thorax.analysis import Thorax
from cbir_node.analyses.thorax.delineation import delineate
from cbir_node.analyses.thorax.detection import shipped_detector
from cbir_node.analyses.thorax.reading import read
from cbir_node.analyses.thorax.scene import compose
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume
from testkit.metastases import FIVE, PLACES_MM, with_metastases
from testkit.study_folders import read_study


@pytest.fixture(scope="module")
def real(real_data):
    study = read_study(real_data("petct-thorax"))
    return Thorax().analyze(study), study.once(choose_pet_ct)


def test_the_real_study_gives_its_known_answers(real):
    found, _ = real
    mass, inlet, streak, *foci = found.findings

    assert (mass.kind, mass.attributes["side"], mass.attributes["site"]) == ("tumor", "right", "hilum")
    assert mass.measurements["suv_max"] == pytest.approx(42.2, rel=0.01)
    low_mm, high_mm = found.outlines[0].mask.grid.bounds_mm
    assert low_mm[2] < -141 and high_mm[2] > -99
    assert (inlet.name, inlet.attributes["station"]) == ("right supraclavicular node", "1R")
    assert inlet.measurements["suv_max"] == pytest.approx(13.4, rel=0.01)
    assert [finding.doubtful for finding in (mass, inlet, streak)] == [False, False, True]
    assert round(streak.measurements["suv_max"]) == 8
    assert not foci  # no heart, kidney, marrow or bowel
    assert "blood pool has an SUV of 1.1, and the liver one of 1." in found.notes[0]
    assert "The uptake time was 159 minutes" in " ".join(found.notes)


def test_the_pictures_begin_with_a_projection_that_numbers_every_finding_and_show_doubt(real):
    projection, *slices = real[0].pictures
    assert "projection" in projection.caption and set(projection.spots) == {0, 1, 2}
    mass, inlet, streak = (projection.spots[index] for index in range(3))
    assert inlet[1] < mass[1] and mass[0] < 0.5 < streak[0]
    assert any("doubtful" in picture.caption and 2 in picture.spots for picture in slices)


def test_each_of_five_metastases_planted_in_the_real_study_gives_a_focus(real):
    found, chosen = real
    centers_mm = [PLACES_MM[site][index] for site, index in FIVE]
    pet = with_metastases(chosen.placed.pet, centers_mm, 18, 9)
    scene = compose(chosen.anatomy, lay_pet(chosen.anatomy, pet))
    findings = read(scene, chosen.hu, shipped_detector()).findings

    assert [one.name for one in findings[:3]] == [one.name for one in found.findings]
    assert [one.kind for one in findings[3:]] == ["focus"] * 5
    for (site, _), center_mm in zip(FIVE, centers_mm, strict=True):
        (focus,) = (one for one in findings if math.dist(one.center_mm, center_mm) < 6)
        assert (focus.attributes["site"], focus.doubtful) == (site, False)


def test_the_outline_agrees_with_the_authors_masks(real_data):
    dices = []
    for folder in sorted(real_data("petct-tumour-crops").glob("A-*")):
        image = nibabel.load(folder / "InputPET_SUV_ROI.nii.gz")
        suv = image.get_fdata(dtype=np.float32).T
        truth = nibabel.load(next(folder.glob("GTV*PET*"))).get_fdata().T > 0
        pet = Volume(
            suv, Grid.axial(suv.shape, image.header.get_zooms()[::-1], (0, 0, 0)).index_to_patient_mm
        )
        hottest = np.array([np.unravel_index((suv * truth).argmax(), suv.shape)])
        mask = resample(delineate(pet, hottest), pet.grid).values
        dices.append(2 * (mask & truth).sum() / (mask.sum() + truth.sum()))
    print("Dice:", np.round(dices, 3))
    assert len(dices) == 3
    assert np.mean(dices) >= 0.75
