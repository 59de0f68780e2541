import numpy as np
import pytest

from cbir_node.analyses.brain.analysis import Brain
from cbir_node.analyses.brain.features import pet_features
from cbir_node.analyses.brain.regions import LOBES
from cbir_node.analyses.registry import quantities
from cbir_node.imaging.resampling import resample
from testkit.brain_changes import blurred, turned, with_low_uptake
from testkit.brain_measures import best_match, deviating
from testkit.heads import analyzed, real_pets

BRAIN = Brain()


def test_a_moved_tilted_and_rescaled_pet_finds_itself(pets, pet_cases):
    moved = turned(pets[3].with_values(pets[3].values / 750), (15, 0, 0), (30, -40, 200))
    case = analyzed("PT", moved).cases[0]
    assert best_match(case, pet_cases) == 3
    assert np.median(np.abs(case.descriptors["pet"] - pet_cases[3].descriptors["pet"])[:, 0]) < 0.015


def test_a_normal_pet_has_nothing_that_stands_out_and_no_volumes(pets):
    result = analyzed("PT", pets[0], 60, "F")
    assert (result.summary, result.patterns) == ("Nothing stands out.", ())
    assert "67 people" in result.searched and "Atrophy cannot be judged without an MR." in result.searched
    ratios = {finding.name: finding.measurements["uptake_ratio"] for finding in result.findings}
    assert len(ratios) == 85 and ratios["pons"] < ratios["cerebellum"] < ratios["left precuneus"]
    for finding in result.findings:
        assert finding.minor and finding.deviates is False
        assert finding.measurements.keys() <= quantities().keys() - {"volume_ml"}


def test_a_real_scan_of_alzheimers_disease_gets_its_pattern(real_data):
    pet = next(pet for pet in real_pets(real_data("brain-pet")) if pet.has_ad)
    result = analyzed("PT", pet.volume, pet.age_years, pet.sex)
    assert "temporoparietal hypometabolism" in result.patterns and "left precuneus" in deviating(result)
    assert all(one.measurements["uptake_z_score"] < -1.6 for one in result.findings if one.deviates)


@pytest.mark.parametrize(
    ("lobe", "side", "pattern"),
    [("frontal lobe", "left", "frontotemporal"), ("occipital lobe", "right", "occipital")],
)
def test_a_planted_deficit_is_named_and_shown_on_its_side(pets, lobe, side, pattern):
    result = analyzed("PT", with_low_uptake(pets[0], LOBES[lobe], 0.35, side), 60, "F")
    assert result.patterns == (f"{pattern} hypometabolism", "marked asymmetry")
    assert f"The {side} {lobe} takes up" in result.summary
    first = result.findings[0]
    assert first.deviates and first.name.removeprefix(f"{side} ") in LOBES[lobe]
    assert (first.center_mm[0] > 0) == (side == "left")
    views = result.pictures[0].rgb[:-60].astype(int)
    warm_columns = np.nonzero(views[..., 0] > views[..., 2] + 60)[1]
    assert np.mean((warm_columns > views.shape[1] / 2) == (side == "left")) > 0.8


def test_a_field_of_view_that_clips_the_brain_makes_no_deficit(pets, pet_cases):
    clipped = pets[0].cropped(pets[0].grid.box((-200, -200, -52), (200, 200, 72)))
    change = analyzed("PT", clipped).cases[0].descriptors["pet"] - pet_cases[0].descriptors["pet"]
    assert np.abs(change[:, 0]).max() < 0.06


def test_the_features_see_a_planted_spot():
    atlas = resample(BRAIN.reference.labels, BRAIN.reference.t1.grid)
    count, spotted = len(BRAIN.reference.regions), 26
    values = np.ones(atlas.values.shape, np.float32)
    z, y, x = np.argwhere(atlas.values == spotted + 1)[400]
    values[z - 4 : z + 5, y - 4 : y + 5, x - 4 : x + 5] = 0.5
    features = pet_features(atlas.with_values(7 * values), atlas, count)
    index, fisher, area, contrast, lesion_mean = features[spotted]
    assert index == pytest.approx(values[atlas.values == spotted + 1].mean(), abs=0.01)
    assert fisher < -0.1 and contrast > 0.08 and lesion_mean < 0.85
    far_away = features[9]
    assert area > 2 * far_away[2] and far_away[0] == pytest.approx(1, abs=0.01)


def test_a_blurred_pet_finds_itself_before_the_others_that_were_blurred(pets, pet_cases):
    first, second = (analyzed("PT", blurred(pet, 10)).cases[0] for pet in pets[:2])
    assert best_match(first, [second, *pet_cases]) == 1
