import io
from dataclasses import replace

import numpy as np
import pytest

from cbir_node.analyses.brain.analysis import Brain
from cbir_node.demo.phantoms.brain import Deficit, synthetic_head
from cbir_node.domain.study import StudyImages
from cbir_node.errors import NotEligible
from testkit.brain_changes import simulated_pet, turned
from testkit.heads import analyzed, as_series

BRAIN = Brain()


def centers_mm(outcome):
    centers = {finding.name: finding.center_mm for finding in outcome.findings}
    return np.array([centers[region.name] for region in BRAIN.regions])


@pytest.fixture(scope="module")
def mr(mr_outcome):
    return mr_outcome(0)


@pytest.fixture(scope="module")
def pet(heads):
    simulated = simulated_pet(heads[0].t1, heads[0].brain, 1, Deficit("left"))
    return analyzed("PT", turned(simulated, (0, 0, 10), (40, 0, -300)))


@pytest.fixture(scope="module")
def pairs(mr, pet):
    return BRAIN.join(mr, pet.cases[0]), BRAIN.join(pet, mr.cases[0])


def test_either_order_gives_the_same_case(pairs, mr, pet):
    for pair in pairs:
        assert pair.cases[0].descriptors["mr"] == pytest.approx(mr.cases[0].descriptors["mr"])
        assert pair.cases[0].descriptors["pet"] == pytest.approx(pet.cases[0].descriptors["pet"])
    for first, second in zip(*(pair.findings for pair in pairs), strict=True):
        assert first.measurements == pytest.approx(second.measurements, rel=1e-4)
    assert (pairs[0].notes, pairs[0].summary) == (pairs[1].notes, pairs[1].summary)
    assert "Atrophy cannot be judged" in pet.searched and "Atrophy" not in pairs[1].searched


def test_findings_stay_in_the_space_of_their_own_study(pairs, mr, pet):
    assert centers_mm(pairs[0]) == pytest.approx(centers_mm(mr))
    assert np.linalg.norm(centers_mm(pairs[1]) - centers_mm(pet), axis=1).mean() < 5
    assert (pairs[0].used, pairs[1].used) == (mr.used, pet.used)


def test_a_deficit_lies_in_the_same_regions_of_the_t1(pairs):
    uptake = {finding.name: finding.measurements.get("mean_index") for finding in pairs[0].findings}
    assert uptake["left hippocampus"] < 0.75 * uptake["right hippocampus"]
    assert uptake["left precuneus"] == pytest.approx(uptake["right precuneus"], rel=0.15)


def test_a_pair_keeps_under_a_megabyte(pairs):
    file = io.BytesIO()
    np.savez_compressed(
        file, **{name: volume.values for name, volume in pairs[0].cases[0].working_set.items()}
    )
    assert file.tell() < 1e6


def test_cases_that_add_nothing_are_not_joined(pairs, mr, pet):
    for outcome, partner in [
        (mr, mr),
        (pet, pet),
        (pairs[0], pet),
        (pairs[1], mr),
        (mr, pairs[0]),
        (pet, pairs[0]),
    ]:
        assert BRAIN.join(outcome, partner.cases[0]) is None
    assert BRAIN.join(mr, replace(pet.cases[0], group="another atlas")) is None


def test_a_case_that_was_stored_without_norms_is_joined_and_completed(mr, pet):
    stored = replace(pet.cases[0], descriptors={"pet": pet.cases[0].descriptors["pet"]})
    assert {"pet measures", "mr measures"} <= BRAIN.join(mr, stored).cases[0].descriptors.keys()
    assert BRAIN.completed(BRAIN.shipped_model(), stored, None, "").findings == pet.findings
    assert BRAIN.completed(BRAIN.shipped_model(), pet.cases[0], None, "") is None


def test_a_pet_that_does_not_fit_the_mr_is_refused(mr, pet):
    larger = {
        name: volume.moved(np.diag([1.2, 1.2, 1.2, 1])) for name, volume in pet.cases[0].working_set.items()
    }
    with pytest.raises(NotEligible, match="does not fit the MR"):
        BRAIN.join(mr, replace(pet.cases[0], working_set=larger))


def test_a_study_with_both_scans_is_one_case():
    head = synthetic_head(3, Deficit("right"))
    spare = replace(as_series("PT", head.pet), uid="spare", image_type=("DERIVED",))
    outcome = BRAIN.analyze(StudyImages((as_series("MR", head.t1), as_series("PT", head.pet), spare)))
    assert outcome.used == ("MR", "PT") and outcome.passed_over.keys() == {"spare"}
    found = {finding.name: finding.measurements for finding in outcome.cases[0].findings}
    for quantity in ("mean_index", "gray_matter_ml"):
        assert found["right hippocampus"][quantity] < 0.85 * found["left hippocampus"][quantity]
