import zlib
from dataclasses import replace

import numpy as np
import pytest

from cbir_node.analyses.thorax import findings as naming
from cbir_node.analyses.thorax.analysis import Thorax
from cbir_node.analyses.thorax.delineation import RULE
from cbir_node.analyses.thorax.description import describe
from cbir_node.analyses.thorax.detection import detect, shipped_detector
from cbir_node.demo.phantoms.chest import Part, at_height
from cbir_node.demo.phantoms.chest_study import chest_study
from cbir_node.demo.phantoms.shapes import ellipsoid, offsets, tube
from cbir_node.domain.study import PetFacts, StudyImages
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Volume
from testkit.chests import Patient, analyze, outcome, scene_of, study, with_lesions
from testkit.planted_truth import assign
from testkit.volumes import series

PLANTED = [
    (1, "right", "lung", "none"),
    (2, "left", "wall", "same side"),
    (3, "right", "hilum", "other side"),
    (6, "left", "mediastinum", "same side"),
]
EVERYTHING = (slice(None),) * 3


@pytest.mark.parametrize("case", PLANTED, ids=str)
def test_planted_lesions_are_found_and_named(case):
    lesions, found = study(*case).lesions, outcome(*case)
    hits = assign([finding.center_mm for finding in found.findings], lesions)

    assert len(hits) == len(lesions) == len(found.findings)
    assert all(found.findings[i].kind == lesions[j].kind for i, j in hits.items())
    tumor = found.findings[0]
    assert (tumor.attributes["side"], tumor.attributes["site"]) == case[1:3]
    assert tumor.name.startswith(f"{case[1]} lung")
    assert RULE in found.notes


def test_figures_are_read_from_the_pets_own_voxels():
    pet, found = study(*PLANTED[2]).pet, outcome(*PLANTED[2])
    for index, finding in enumerate(found.findings):
        assert found.outlines[index].series_uid == "pet"
        suv = pet.values[resample(found.outlines[index].mask, pet.grid).values]
        figures = finding.measurements
        assert figures["suv_max"] == suv.max()
        assert figures["volume_ml"] == pytest.approx(len(suv) * pet.grid.voxel_ml)
        assert figures["tlg_g"] == pytest.approx(suv.sum() * pet.grid.voxel_ml, rel=1e-4)
        assert figures["suv_peak"] < figures["suv_max"]


def test_a_mirrored_patient_changes_side_and_nothing_else():
    mirrored = study(*PLANTED[2]).moved(np.diag([-1.0, 1, 1, 1]))
    other = {"left": "right", "right": "left"}
    for before, after in zip(
        outcome(*PLANTED[2]).findings, analyze(mirrored.ct, mirrored.pet).findings, strict=True
    ):
        assert (after.kind, after.attributes["side"]) == (before.kind, other[before.attributes["side"]])
        assert all(after.attributes.get(key) == before.attributes.get(key) for key in ("site", "region"))
        for key, value in before.measurements.items():
            on_ct = key in ("ct_diameter_mm", "short_diameter_mm")
            assert after.measurements[key] == pytest.approx(value, abs=1.5 if on_ct else 1e-3)
        assert after.center_mm == pytest.approx(np.array(before.center_mm) * (-1, 1, 1))


def test_the_order_of_the_voxels_does_not_matter():
    """Feet first and prone, with the PET stored as coronal slices."""
    scan, flip = study(*PLANTED[1]), slice(None, None, -1)
    pet = Volume(scan.pet.values.transpose(1, 0, 2), scan.pet.index_to_patient_mm[:, [1, 0, 2, 3]])
    findings = analyze(scan.ct.cropped((flip, flip, flip)), pet).findings
    for before, after in zip(outcome(*PLANTED[1]).findings, findings, strict=True):
        assert after.name == before.name
        assert after.measurements["suv_max"] == before.measurements["suv_max"]
        assert after.center_mm == pytest.approx(before.center_mm, abs=1)


def test_normal_studies_with_hot_organs_have_no_finding_and_no_case():
    decoys = set()
    for seed in (0, 1, 2, 5, 11):
        normal = chest_study(seed, None, coarse=True)
        found = analyze(normal.ct, normal.pet)
        decoys |= set(normal.decoys)
        assert (found.findings, found.cases, found.used) == ((), (), ("pet", "ct"))
    assert decoys >= {"myocardium", "liver dome", "stomach", "marrow", "esophagus", "brown fat"}


def _kinds_and_sides(findings):
    return [(finding.kind, finding.attributes["side"]) for finding in findings]


def test_a_tumor_in_a_collapsed_lobe_is_kept():
    patient = Patient()
    patient.collapse((patient.chest.parts == Part.RIGHT_LUNG) & (offsets(patient.grid, EVERYTHING)[2] > -5))
    patient.ball((-62, 0, 32), 34, 14)
    assert _kinds_and_sides(patient.findings()) == [("tumor", "right")]


def test_a_tumor_in_a_lung_without_any_air_is_kept():
    patient = Patient()
    patient.collapse(patient.chest.parts == Part.LEFT_LUNG)
    patient.ball((66, 8, -16), 40, 14)
    assert _kinds_and_sides(patient.findings()) == [("tumor", "left")]


def test_a_tumor_in_a_pleural_effusion_is_kept():
    patient = Patient()
    patient.collapse((patient.chest.parts == Part.RIGHT_LUNG) & (offsets(patient.grid, EVERYTHING)[1] > 25))
    patient.ball((-70, 50, -50), 32, 12)
    assert _kinds_and_sides(patient.findings()) == [("tumor", "right")]


def test_a_node_is_told_from_the_tumor_beside_it():
    patient = Patient()
    hilum = patient.chest.landmarks.right_hilum
    patient.ball(hilum, 14, 9)
    patient.ball(hilum + np.array([-37, 0, 0]), 42, 20)
    tumor, node = patient.findings()
    assert (tumor.kind, node.name) == ("tumor", "right hilar node")
    assert node.measurements["suv_max"] < 10 < tumor.measurements["suv_max"]


def test_a_necrotic_tumor_with_two_hot_poles_is_one_finding():
    patient = Patient()
    patient.ball((-75, 25, -30), 64, 7)
    patient.ball((-75, 25, -30), 40, 0.5, hu=15.0)
    for z_mm in (-56, -4):
        patient.ball((-75, 25, z_mm), 14, 20)
    (tumor,) = patient.findings()
    assert tumor.measurements["diameter_mm"] == pytest.approx(66, abs=8)


def test_nodes_without_a_tumor_stay_nodes():
    patient = Patient()
    marks = patient.chest.landmarks
    patient.ball(marks.subcarinal, 18, 9)
    patient.ball(at_height(marks.trachea, 100.0) + np.array([36, 0, 0]), 16, 9)
    assert {finding.name for finding in patient.findings()} == {
        "subcarinal node",
        "left supraclavicular node",
    }


@pytest.mark.parametrize(
    ("half_axes_mm", "nodes"), [((6, 6, 6), 2), ((7, 9, 18), 0)], ids=["nodes", "thyroid"]
)
def test_a_pair_of_high_nodes_is_told_from_the_thyroid_by_its_length(half_axes_mm, nodes):
    patient = Patient()
    neck = at_height(patient.chest.landmarks.trachea, 90.0)
    for side in (-1, 1):
        patient.plant(ellipsoid(patient.grid, neck + np.array([side * 18, 0, 0]), half_axes_mm), 12, 40.0)
    assert [finding.kind for finding in patient.findings()] == ["node"] * nodes


def test_what_is_hot_but_no_lesion_is_passed_over():
    patient = Patient()
    marks = patient.chest.landmarks
    patient.ball((-72, 22, 5), 8, 30, hu=None)  # a clot from the injection: hot, with nothing on the CT
    patient.ball(marks.left_ventricle.mean(axis=0), 18, 12, hu=None)
    patient.plant(tube(patient.grid, marks.esophagus, 5), 7)
    patient.ball((80, 30, -20), 24, 1.8)  # a nodule no hotter than blood
    assert patient.findings() == ()


@pytest.mark.parametrize("has_node", [True, False])
def test_a_faint_node_is_found_on_the_flank_of_hotter_brown_fat(has_node):
    patient = Patient()
    neck = at_height(patient.chest.landmarks.trachea, 100.0)
    is_fat = (patient.hu < -60) & (patient.hu > -150)
    for side in (-1, 1):
        patient.plant(ellipsoid(patient.grid, neck + np.array([side * 50, 15, 6]), 14).within(is_fat), 12)
    if has_node:
        patient.ball(neck + np.array([36, 0, 0]), 15, 7)
    assert [finding.name for finding in patient.findings()] == ["left supraclavicular node"] * has_node


def test_a_mass_on_the_heart_is_not_taken_for_its_ventricle():
    patient = Patient()
    patient.ball((-72, -45, -58), 66, 11)
    assert _kinds_and_sides(patient.findings()) == [("tumor", "right")]


def test_a_doubtful_node_says_so_and_moves_the_nodal_pattern_only_in_part():
    made = study(*PLANTED[2])
    scene = scene_of(made.ct, made.pet)
    detection = detect(scene, shipped_detector())
    tumor, *nodes = detection.lesions
    far = next(node for node in nodes if node.place.side == "left")
    told, patterns = [], []
    for certainty in (0, 0.3, 1):
        lesions = (tumor, replace(far, focus=replace(far.focus, certainty=certainty)))
        masks = [naming.outline(scene, lesion.focus) for lesion in lesions]
        findings = [naming.lesion_finding(scene, made.ct, *pair) for pair in zip(lesions, masks, strict=True)]
        told.append({findings[1].doubtful, "doubtful" in findings[1].title})
        patterns.append(describe(scene, replace(detection, lesions=lesions), findings, masks)["pattern"])
    assert told == [{True}, {True}, {False}] and not np.allclose(patterns[0], patterns[2])
    np.testing.assert_allclose(patterns[1], 0.7 * patterns[0] + 0.3 * patterns[2], atol=1e-6)


def test_fifty_lesions_are_all_found_and_the_case_stays_small():
    found = analyze(*with_lesions(50))
    assert len(found.findings) == 50
    crops = found.cases[0].working_set.values()
    assert sum(len(zlib.compress(crop.values.tobytes())) for crop in crops) < 6e5


def test_sizes_on_ct_and_the_station_are_those_that_were_planted():
    patient = Patient()
    patient.plant(ellipsoid(patient.grid, (-80, 20, 20), (20, 13, 13)), 14, 40.0)
    patient.ball(at_height(patient.chest.landmarks.trachea, 16.0) + np.array([-18, -8, 0]), 16, 10)
    tumor, node = patient.findings()
    sizes_mm = [tumor.measurements[key] for key in ("ct_diameter_mm", "short_diameter_mm")]
    assert sizes_mm == pytest.approx([40, 26], abs=3)
    assert tumor.attributes["lobe"] == "right upper"
    assert node.attributes["station"] == "4R"
    assert node.measurements["short_diameter_mm"] == pytest.approx(16, abs=3.5)


def test_a_tumor_takes_the_size_of_its_mass_on_ct_but_not_that_of_a_speck_or_a_pneumonia():
    tumor = outcome(*PLANTED[2]).findings[0]
    own_mm = tumor.measurements["ct_diameter_mm"]

    def merged_mm(kind, long_mm):
        other = replace(tumor, kind=kind, measurements={"diameter_mm": long_mm, "short_diameter_mm": 5})
        return Thorax().merged(tumor, other).measurements["ct_diameter_mm"]

    assert merged_mm("nodule", own_mm + 4) == own_mm + 4
    assert merged_mm("nodule", 6) == merged_mm("opacity", 150) == own_mm


def test_sulpeak_is_given_only_where_the_height_is_known():
    scan = study(*PLANTED[0])
    facts = PetFacts("FDG", None, weight_kg=80, height_cm=180, sex="M", uptake_minutes=62)
    found = Thorax().analyze(
        StudyImages((series("ct", "CT", scan.ct), series("pet", "PT", scan.pet, pet=facts)))
    )
    figures = found.findings[0].measurements
    assert figures["sul_peak"] == pytest.approx(figures["suv_peak"] * 61.7 / 80, rel=0.002)
    assert "The uptake time was 62 minutes." in found.notes
    assert "sul_peak" not in outcome(*PLANTED[0]).findings[0].measurements
