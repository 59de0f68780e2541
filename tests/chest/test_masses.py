from dataclasses import replace

import numpy as np
import pytest

from cbir_node.analyses.chest.anatomy import Part, find_anatomy
from cbir_node.analyses.chest.lungs import LEFT
from cbir_node.analyses.chest.masses import find_opacities, mass_at
from cbir_node.demo.phantoms.chest import Part as Drawn
from cbir_node.demo.phantoms.chest_drawing import draw_chest
from cbir_node.demo.phantoms.shapes import ellipsoid, tube
from cbir_node.imaging.resampling import resample
from testkit.chest_scans import PET_CT, chest_ct, left_out, through_circle
from testkit.painted_disease import canvas_around


def volume_ml(mask):
    return mask.values.sum() * mask.grid.voxel_ml


def holds(mask, point_mm):
    return mask.values[mask.grid.box(np.subtract(point_mm, 3), np.add(point_mm, 3))].any()


def read(ct, patient=PET_CT):
    anatomy = find_anatomy(ct, left_out(patient))
    return anatomy, find_opacities(ct, anatomy)


@pytest.fixture
def scan(real_data):
    for name in ("chest-ct", "chest-ct-hard", PET_CT):
        real_data(name)
    return chest_ct


def test_a_normal_chest_has_no_mass_and_a_click_finds_none(chest, anatomy):
    assert find_opacities(chest.ct, anatomy) == []
    assert mass_at(chest.ct, anatomy, chest.landmarks.left_ventricle[1]) is None


def test_a_liver_at_the_end_of_the_scan_is_no_mass():
    assert read(draw_chest(np.random.default_rng(10), 3.0).ct)[1] == []


@pytest.mark.parametrize(
    "center_mm", [(-100, 30, 0), (-55, 0, -15), (70, 45, -110)], ids=["wall", "hilum", "base"]
)
def test_a_mass_on_a_border_is_found_once_and_whole(chest, center_mm):
    ct, lung = (
        chest.ct.with_values(chest.ct.values.copy()),
        np.isin(chest.parts, (Drawn.RIGHT_LUNG, Drawn.LEFT_LUNG)),
    )
    ball = ellipsoid(ct.grid, center_mm, 32)
    ball.within(ct.values < 35).paint(ct.values, 35.0)
    anatomy, (mass,) = read(ct)
    assert not mass.widespread
    assert volume_ml(mass.mask) == pytest.approx(ball.within(lung).share.sum() * ct.grid.voxel_ml, rel=0.3)
    assert volume_ml(mass_at(ct, anatomy, center_mm)) == pytest.approx(volume_ml(mass.mask), rel=0.1)


def test_two_masses_that_only_a_fringe_joins_are_two(chest):
    ct, centers_mm = chest.ct.with_values(chest.ct.values.copy()), ((-70, 20, 0), (70, 20, 0))
    for center_mm in centers_mm:
        ellipsoid(ct.grid, center_mm, 24).paint(ct.values, 35.0)
    anatomy = find_anatomy(ct)
    bridge = np.zeros_like(anatomy.mass.values)
    tube(anatomy.mass.grid, centers_mm, 8).paint(bridge, 0.4)
    joined = replace(anatomy, mass=anatomy.mass.with_values(np.maximum(anatomy.mass.values, bridge)))
    lobes = [anatomy.lobe_of(mass.mask) for mass in find_opacities(ct, joined)]
    assert sorted(lobe.split()[0] for lobe in lobes) == ["left", "right"]


def test_a_real_mass_is_the_same_in_both_kernels_and_in_a_small_field_of_view(scan):
    patient = "Lung_Dx-A0001"
    sharp, smooth = scan(patient), scan(patient, 1)
    volumes_ml = []
    for ct in (sharp, smooth, through_circle(smooth, 220, 35, 20)):
        anatomy, (mass,) = read(ct, patient)
        assert holds(mass.mask, (41, 202, -207))
        assert anatomy.lobe_of(mass.mask) == "left upper"
        volumes_ml.append(volume_ml(mass.mask))
    assert anatomy.coverage.cuts_sides
    assert max(volumes_ml) < 1.2 * min(volumes_ml)


@pytest.mark.parametrize(
    ("patient", "point_mm"), [("113_HM10395", (62, 144, -948)), (PET_CT, (-48, -20, -120))]
)
def test_a_real_hilar_mass_is_found_once(scan, patient, point_mm):
    anatomy, (mass,) = read(scan(patient), patient)
    assert holds(mass.mask, point_mm)
    assert not mass.doubtful and not anatomy.fills_lobe(mass.mask)


def test_a_real_collapse_fills_its_lobe_and_the_lung_on_an_effusion_is_no_mass(scan):
    anatomy, (collapse,) = read(scan("LIDC-IDRI-0314"), "LIDC-IDRI-0314")
    assert anatomy.lobe_of(collapse.mask) == "right upper" and anatomy.fills_lobe(collapse.mask)


def test_real_stool_is_abdomen_and_a_real_spur_is_bone(scan):
    anatomy, opacities = read(scan("LIDC-IDRI-0007"), "LIDC-IDRI-0007")
    for stool_mm in ((121, 3, -304), (73, -3, -329)):
        assert not holds(anatomy.search_region, stool_mm)
        assert not any(holds(opacity.mask, stool_mm) for opacity in opacities)
    anatomy, _ = read(scan("LIDC-IDRI-0002"), "LIDC-IDRI-0002")
    assert anatomy.part_at((-13, 27, -193)) == Part.BONE
    # This chest's ground glass lies just beneath the fissure, which its thin slices show.
    assert anatomy.lobe_at((60, 72, -103)) == "left lower"


def test_an_effusion_is_no_mass_and_pneumonia_is_one_finding(scan):
    patient = "LIDC-IDRI-0028"
    anatomy, _ = read(scan(patient), patient)
    left = anatomy.sides.with_values(anatomy.sides.values == LEFT)

    def painted(paint):
        ct = anatomy.lungs.ct.with_values(anatomy.lungs.ct.values.copy())
        canvas, lung = canvas_around(ct, anatomy, left, np.random.default_rng(0))
        truth = lung.with_values(paint(canvas, lung.values))
        return truth, *read(ct, patient)

    fluid, found, opacities = painted(lambda canvas, lung: canvas.effusion(lung, 0.25))
    assert opacities == []
    assert found.share_in(fluid, Part.DENSE_LUNG, Part.LUNG) > 0.8
    cloud, _, (opacity,) = painted(lambda canvas, lung: canvas.pneumonia(lung))
    assert opacity.widespread
    assert resample(opacity.mask, cloud.grid).values[cloud.values].mean() > 0.6
