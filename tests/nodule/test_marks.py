import numpy as np
import pytest

from cbir_node.analyses.chest.anatomy import Part
from cbir_node.analyses.nodule.detection import detect
from cbir_node.analyses.nodule.detector import Detector
from cbir_node.analyses.nodule.marks import with_marks
from cbir_node.analyses.nodule.series_choice import choose
from cbir_node.analyses.nodule.shapes import center_of, radius_of
from cbir_node.demo.phantoms.nodule_shapes import Design
from cbir_node.demo.phantoms.nodule_study import nodule_study
from cbir_node.domain.study import Mark
from cbir_node.imaging.masks import voxels_mm
from cbir_node.imaging.volume import Grid, Volume
from testkit.nodule_trials import FRAME, study_of


@pytest.fixture(scope="module")
def planted():
    return nodule_study(
        5, [Design(40), Design(10, irregularity=0), Design(14, texture="non-solid")], slice_mm=2.0
    )


@pytest.fixture(scope="module")
def chest(planted):
    return choose(study_of(planted.ct))


@pytest.fixture(scope="module")
def detected(chest):
    lesions = detect(chest.ct, chest.anatomy, Detector())
    assert len(lesions) == 3
    return sorted(lesions, key=lambda lesion: -radius_of(lesion.mask))


def apply(chest, detected, *marks, ct=None):
    return with_marks(detected, marks, chest.series, ct or chest.ct, chest.anatomy, Detector())


def point(center_mm, series="report"):
    return Mark(series, FRAME, tuple(center_mm), None)


def outline(mask, series="seg", shift_mm=0.0, frame=FRAME):
    move = np.eye(4)
    move[0, 3] = shift_mm
    return Mark(series, frame, tuple(center_of(mask.moved(move))), mask.moved(move))


def ball(center_mm, radius_mm, grid=None):
    grid = grid or Grid.covering(center_mm - radius_mm, center_mm + radius_mm, 0.5)
    points_mm = grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))
    return Volume(np.linalg.norm(points_mm - center_mm, axis=-1) < radius_mm, grid.index_to_patient_mm)


def front_of(mask):
    points_mm = voxels_mm(mask)
    return points_mm[points_mm[:, 1] == points_mm[:, 1].min()].mean(axis=0)


def test_an_outline_is_used_as_it_is_in_place_of_the_detection(planted, chest, detected):
    drawn = ball(planted.nodules[1].center_mm, 7)
    own, *others = apply(chest, detected, outline(drawn)).lesions
    assert own.marked and others == detected[:2]
    assert np.array_equal(voxels_mm(own.mask), voxels_mm(drawn))


def test_readers_outlines_of_one_nodule_are_merged_and_strays_are_explained(planted, chest, detected):
    mass, small, _ = (nodule.mask for nodule in planted.nodules)
    marks = [
        outline(small, "reader 1"),
        outline(small, "reader 2", 1.5),
        point(center_of(small)),
        outline(mass, "other scan", frame="9.9"),
        outline(mass, "beside", 900),
        outline(ball(np.array([-50, -18, -160]), 8), "liver"),
    ]
    marked = apply(chest, detected, *marks)
    assert [lesion.marked for lesion in marked.lesions] == [True, False, False]
    assert marked.used == ("reader 1", "reader 2", "report")
    assert "frame of reference" in marked.passed_over["other scan"]
    assert "outside the CT" in marked.passed_over["beside"]
    assert "outside the lungs" in marked.passed_over["liver"]


@pytest.mark.parametrize("outward_mm", [-15, -1, 1.5, 4.5])
def test_a_point_on_a_mass_or_at_its_rim_changes_nothing(chest, detected, outward_mm):
    marked = apply(chest, detected, point(front_of(detected[0].mask) - (0, outward_mm, 0)))
    assert (marked.lesions, marked.used) == (detected, ("report",))


def test_a_speck_drawn_in_a_mass_does_not_replace_it(chest, detected):
    assert apply(chest, detected, outline(ball(center_of(detected[0].mask), 2))).lesions[1:] == detected


def test_a_point_on_a_nodule_beside_a_mass_is_its_own_finding(chest, detected):
    center_mm = front_of(detected[0].mask) - (0, 5, 0)
    ct = chest.ct.with_values(chest.ct.values.copy())
    near = ct.cropped(ct.grid.box(center_mm - 5, center_mm + 5))
    near.values[ball(center_mm, 4, near.grid).values] = 30
    *known, added = apply(chest, detected, point(center_mm), ct=ct).lesions
    assert known == detected and added.marked
    assert center_of(added.mask) == pytest.approx(center_mm, abs=1.5)
    assert radius_of(added.mask) == pytest.approx(4, abs=1)


def test_points_on_a_missed_nodule_outline_it_once(planted, chest):
    haze = planted.nodules[2]
    (lesion,) = apply(chest, [], point(haze.center_mm + 2), point(haze.center_mm - 2)).lesions
    assert radius_of(lesion.mask) == pytest.approx(radius_of(haze.mask), abs=1.3)


def test_a_point_on_nothing_visible_in_the_lung_is_still_a_finding_there(planted, chest):
    point_mm = planted.nodules[1].center_mm + np.array([0, 0, 10])
    (added,) = apply(chest, [], point(point_mm)).lesions
    assert np.linalg.norm(center_of(added.mask) - point_mm) < 3


@pytest.mark.parametrize("part", [Part.AIRWAY, Part.WALL, Part.BONE])
def test_a_point_outside_the_lung_gives_no_nodule(chest, part):
    points_mm = voxels_mm(chest.anatomy.mask(part))
    marked = apply(chest, [], *map(point, np.random.default_rng(0).choice(points_mm, 6)))
    assert (marked.lesions, marked.passed_over) == ([], {"report": "Its marks lie outside the lungs."})
