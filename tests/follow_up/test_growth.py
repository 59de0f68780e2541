"""A nodule's growth is read from its tissue, so a faulty outline makes no change."""

import numpy as np
import pytest

from cbir_node.analyses.nodule.growth import growth
from cbir_node.analyses.nodule.working_set import working_set
from cbir_node.demo.phantoms.shapes import ellipsoid
from cbir_node.domain.case import Case
from cbir_node.domain.follow_up import Step
from cbir_node.imaging.smoothing import smoothed
from cbir_node.imaging.volume import Grid, Volume


def scan(radius_mm, *, outline_mm=None, slice_mm=1.0, lung_hu=-850, blur_mm=0.5, vessel_mm=None):
    grid = Grid.covering(np.full(3, -30.0), np.full(3, 30.0), (slice_mm, 0.8, 0.8))
    hu, outline = np.full(grid.shape, lung_hu, np.float32), np.zeros(grid.shape, np.float32)
    ellipsoid(grid, np.zeros(3), radius_mm).paint(hu, 40)
    if vessel_mm:
        ellipsoid(grid, np.array([0, 2.0, 0]), (100, vessel_mm, vessel_mm)).paint(hu, 40)
    ellipsoid(grid, np.array([0.7, 0, 0]), outline_mm or radius_mm).paint(outline, 1)
    ct = smoothed(Volume(hu, grid.index_to_patient_mm), blur_mm)
    return Case("CT", (), {}, working_set=working_set(ct, ct.with_values(outline > 0.5)))


def step(earlier, later):
    return Step(["f1"], ["f2"], "", *growth(earlier, later))


def test_another_outline_breath_kernel_and_spacing_are_no_change():
    later = scan(4, outline_mm=5.5, slice_mm=2.5, lung_hu=-740, blur_mm=1.0)
    assert step(scan(4), later).course == "unchanged"


@pytest.mark.parametrize(("ratio", "course"), [(1.5, "grown"), (3, "grown"), (0.5, "shrunk")])
def test_a_real_change_is_measured(ratio, course):
    found = step(scan(5), scan(5 * np.cbrt(ratio), slice_mm=2.0, blur_mm=0.8))
    assert found.course == course and found.volume_ratio == pytest.approx(ratio, rel=0.06)


def test_outlines_of_different_parts_of_one_lesion_prove_nothing():
    assert step(scan(9, outline_mm=3), scan(9)).course == "seen before"


def test_a_vessel_through_the_nodule_does_not_hide_its_growth():
    earlier, later = (scan(3.5 * np.cbrt(ratio), vessel_mm=2.0) for ratio in (1, 2.5))
    assert step(earlier, later).doubling_days(180) == pytest.approx(180 / np.log2(2.5), rel=0.2)


@pytest.mark.parametrize("radii_mm", [(8, 5, 5), (7, 7, 5), (5, 5, 8), (8, 6, 4.5)])
def test_growth_in_one_direction_is_not_taken_for_growth_in_all(radii_mm):
    assert step(scan(5), scan(radii_mm)).volume_ratio == pytest.approx(np.prod(radii_mm) / 125, rel=0.1)
