"""A PET whose weight or orientation its CT contradicts gives no SUV."""

from dataclasses import replace

import numpy as np
import pytest

from cbir_node.analyses.chest.body import coarse_body
from cbir_node.analyses.chest.coregistration import coregister
from cbir_node.errors import NotEligible
from cbir_node.imaging.coarsening import coarsened
from testkit.study_folders import read_study
from testkit.volumes import series


@pytest.fixture(scope="module")
def real(real_data):
    study = read_study(real_data("petct-thorax"))
    (ct,), (pet,) = study.of("CT"), study.of("PT")
    suv = pet.load()
    return replace(pet, load=lambda: suv), ct, coarsened(ct.load(), 4, outside=-1024)


def weighing(pet, weight_kg, height_cm):
    return replace(pet, pet=replace(pet.pet, weight_kg=weight_kg, height_cm=height_cm))


@pytest.mark.parametrize("height_cm", [188, None])
def test_a_weight_in_pounds_is_refused_and_one_that_is_somewhat_off_is_not(real, height_cm):
    pet, ct, hu = real
    for weight_kg in (65, 91, 125):
        assert coregister(weighing(pet, weight_kg, height_cm), ct, coarse_body(hu)).note is None
    with pytest.raises(NotEligible, match=r"PatientWeight.* 200 kg.*pounds"):
        coregister(weighing(pet, 200, height_cm), ct, coarse_body(hu))
    with pytest.raises(NotEligible, match=r"PatientWeight.* 9\.1 kg"):
        coregister(weighing(pet, 9.1, height_cm), ct, coarse_body(hu))


def moved(pet, ct, matrix):
    return series("pet", "PT", pet.load().moved(matrix), frame_of_reference_uid=ct.frame_of_reference_uid)


@pytest.mark.parametrize("signs", [(1, 1, -1), (-1, 1, -1), (1, -1, 1), (-1, 1, 1)])
def test_a_pet_that_is_turned_over_in_its_cts_frame_is_refused(real, signs):
    pet, ct, hu = real
    turn = np.diag([*signs, 1.0])
    turn[:3, 3] = (1 - np.array(signs)) * pet.grid.bounds_mm.mean(axis=0)
    with pytest.raises(NotEligible, match="exchanged"):
        coregister(moved(pet, ct, turn), ct, coarse_body(hu))


def test_a_pet_that_is_only_a_deep_breath_away_is_not(real):
    pet, ct, hu = real
    shift = np.eye(4)
    shift[2, 3] = 35
    assert coregister(moved(pet, ct, shift), ct, coarse_body(hu)).note is None
