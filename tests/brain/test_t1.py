import numpy as np
import pytest

from cbir_node.analyses.brain.analysis import Brain
from cbir_node.analyses.brain.placement import standardized
from cbir_node.analyses.brain.series_choice import load_t1
from cbir_node.analyses.registry import quantities
from cbir_node.imaging.masks import dilated
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume
from testkit.brain_changes import turned, with_hippocampal_loss
from testkit.brain_measures import best_match, deviating, dice, judged_by, volume_change, with_norms_of
from testkit.heads import analyzed, restacked
from testkit.study_folders import read_study
from testkit.volumes import series

LEAST_DICE = {"thalamus": 0.80, "putamen": 0.75, "hippocampus": 0.68}
VENTRICLES = (51, 52)


def assert_dice(cases, heads):
    found = [dice(case, head) for case, head in zip(cases, heads, strict=True)]
    for structure, least in LEAST_DICE.items():
        assert np.mean([row[structure] for row in found]) >= least, found


@pytest.mark.long
def test_deep_structures_match_the_automatic_labels(heads, mr_outcome):
    assert_dice([mr_outcome(index).cases[0] for index in range(6)], heads)


def test_a_t1_without_sequence_tags_gives_its_regions_on_their_sides(real_data):
    outcome = Brain().analyze(read_study(real_data("brain-mr-dicom")))
    found = {finding.name: finding for finding in outcome.findings}
    assert len(found) == 94
    for name, left in found.items():
        assert left.kind == "region" and left.measurements.keys() <= quantities().keys()
        if name.startswith("left "):
            assert left.center_mm[0] > found[name.replace("left", "right", 1)].center_mm[0]
    assert outcome.summary == "Nothing stands out."
    assert 3 < found["left hippocampus"].measurements["volume_ml"] < 5.5


def test_the_order_of_the_stored_axes_changes_nothing(heads, mr_outcome):
    again = analyzed("MR", restacked(heads[0].t1)).cases[0]
    assert again.descriptors["mr"] == pytest.approx(mr_outcome(0).cases[0].descriptors["mr"], abs=1e-4)


def test_a_turned_head_keeps_its_volumes_and_finds_itself(heads, mr_outcome):
    cases = [mr_outcome(index).cases[0] for index in range(6)]
    again = analyzed("MR", turned(heads[2].t1, (0, 0, 15), (20, -30, 10))).cases[0]
    assert volume_change(cases[2], again) < 0.05
    assert best_match(again, cases) == 2


def test_a_healthy_head_that_is_left_out_of_the_norms_has_its_table_and_nothing_else(heads, mr_outcome):
    results = [mr_outcome(index) for index in range(6)]
    for index, head in enumerate(heads):
        result = judged_by(with_norms_of("mr", results[:index] + results[index + 1 :]), results[index])
        assert result.summary == "Nothing stands out." and not deviating(result)
        table = {one.name: one.measurements for one in result.findings if not one.minor}
        assert len(table) == 13 and all(0 < row["volume_percentile"] < 100 for row in table.values())
        for side, label in (("right", 51), ("left", 52)):
            labelled_ml = np.count_nonzero(head.labels.values == label) * head.labels.grid.voxel_ml
            assert table[f"{side} lateral ventricle"]["volume_ml"] == pytest.approx(labelled_ml, rel=0.3)
        for finding in result.findings:
            assert finding.measurements.get("gray_matter_ml", 0) <= finding.measurements["volume_ml"]


def test_a_planted_loss_of_one_hippocampus_is_flagged_on_its_side(heads):
    head = heads[0]
    result = analyzed("MR", with_hippocampal_loss(head, ("right",), "peeled"), head.age_years, head.sex)
    assert deviating(result) == ["right hippocampus"] and result.summary.startswith(
        "The right hippocampus is"
    )
    assert result.findings[1].measurements["asymmetry_percent"] < -10
    assert [picture.caption.split(",")[0] for picture in result.pictures[:2]] == ["Coronal", "Hippocampi"]


def test_bright_fat_and_an_uneven_coil_do_not_move_the_regions(heads):
    head = heads[1]
    coil = np.exp(np.linspace(-0.5, 0.5, head.t1.values.shape[2], dtype=np.float32))
    values = np.where(dilated(head.brain.values, 2, 6), head.t1.values, 2.5 * head.t1.values) * coil
    assert_dice(analyzed("MR", head.t1.with_values(values)).cases, [head])


def test_very_wide_ventricles_are_no_reason_to_refuse(heads):
    head = heads[5]
    ventricles = np.isin(head.labels.values, VENTRICLES)
    values = np.where(dilated(ventricles, 2, 6), np.median(head.t1.values[ventricles]), head.t1.values)
    found = dice(analyzed("MR", head.t1.with_values(values)).cases[0], head)
    assert found["putamen"] > 0.65


def test_the_working_set_keeps_nothing_far_outside_the_brain(heads, mr_outcome):
    kept = resample(mr_outcome(0).cases[0].working_set["t1"], heads[0].t1.grid).values != 0
    assert not (kept & ~dilated(heads[0].brain.values, 2, 16)).any()
    assert (kept & ~dilated(heads[0].brain.values, 2, 6)).sum() < 0.01 * kept.sum()
    assert kept[heads[0].brain.values].mean() > 0.97


@pytest.mark.parametrize(
    ("last", "dtype"), [(65_535, np.uint16), *((odd, np.float32) for odd in (65_536, -1, 0.5, np.nan))]
)
def test_a_large_t1_is_held_in_16_bits_only_if_no_value_changes(last, dtype):
    grid = Grid.axial((130, 256, 256), (1, 1, 1), (0, 0, 0))
    values = np.random.default_rng(0).integers(0, 4096, grid.shape).astype(np.float32)
    values[-1, -1, -1] = last
    scan = Volume(values, grid.index_to_patient_mm)
    loaded = load_t1(series("1.1", "MR", scan))
    assert loaded.values.dtype == dtype and np.array_equal(loaded.values, values, equal_nan=True)
    assert np.array_equal(standardized(loaded).values, standardized(scan).values)
