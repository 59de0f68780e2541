"""The shipped networks saw these scans, so this guards the pipeline. The benchmarks leave each out."""

import numpy as np
import pytest

from cbir_node.analyses.nodule.analysis import Nodule
from cbir_node.analyses.nodule.shapes import overlap
from testkit.chest_scans import chest_ct
from testkit.marked_chests import read_scans, tally
from testkit.nodule_trials import overlapping_slices, small_field_of_view, study_of
from testkit.study_folders import read_study


@pytest.fixture(scope="module")
def scans(real_data):
    real_data("chest-ct"), real_data("chest-ct-hard")
    return {scan.patient: scan for scan in read_scans()}


@pytest.mark.parametrize("patient", ["LIDC-IDRI-0002", "LIDC-IDRI-0007", "Lung_Dx-A0001"])
def test_ground_glass_and_cancers_are_found_once_and_no_stool_or_bone(scans, patient):
    findings = Nodule().analyze(scans[patient].study()).findings
    counts = tally(scans[patient], [finding.center_mm for finding in findings])
    assert counts["agreed found"] + counts["masses found"] == 1
    assert counts["at no lesion"] == 0 and counts["false"] <= 1


def test_each_nodule_that_readers_outlined_is_one_finding(scans):
    scan = scans["LIDC-IDRI-0005"]
    marked = [one for one in Nodule().analyze(scan.study()).findings if one.attributes["source"] == "marked"]
    counts = tally(scan, [finding.center_mm for finding in marked])
    assert (counts["agreed found"], counts["single found"], len(marked)) == (2, 1, 3)


def test_overlapping_slices_and_a_small_field_of_view_give_the_same_nodules(scans):
    whole = chest_ct("LIDC-IDRI-0003")
    ct = whole.cropped(whole.grid.box((-500, -500, -235), (500, 500, -135)))
    before = Nodule().analyze(study_of(ct))
    after = Nodule().analyze(study_of(overlapping_slices(small_field_of_view(ct))))
    assert "field of view" in after.searched and "field of view" not in before.searched
    for index, finding in enumerate(before.findings[:3]):
        (same,) = (i for i, one in after.outlines.items() if overlap(one.mask, before.outlines[index].mask))
        again = after.findings[same]
        assert finding.attributes["texture"] == again.attributes["texture"] == "solid"
        assert finding.measurements["mean_hu"] > -200
        assert again.measurements["volume_ml"] == pytest.approx(finding.measurements["volume_ml"], rel=0.2)


def test_the_pet_cts_nodule_without_uptake_is_reported_with_its_suv(real_data):
    findings = Nodule().analyze(read_study(real_data("petct-thorax"))).findings
    (nodule,) = (one for one in findings if np.linalg.norm(np.subtract(one.center_mm, (-88, -52, -122))) < 5)
    assert nodule.measurements["diameter_mm"] == pytest.approx(18, abs=3)
    assert 0.2 < nodule.measurements["suv_max"] < 1.5
    assert nodule.attributes["side"] == "right" and not nodule.doubtful
    # Breathing has cut the left dome of the diaphragm loose. It is no mass.
    assert [one.attributes["side"] for one in findings if one.measurements["diameter_mm"] > 30] == ["right"]
