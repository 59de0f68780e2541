"""A study that no analysis takes gets one true reason, from the analysis that it was meant for."""

import pytest

from cbir_node.analyses.pet_extent import shows_trunk
from cbir_node.demo.phantoms.brain import synthetic_head
from cbir_node.services.admin.analyze_folders import analyze_files
from testkit.studies import altered, chest, images_of, only, pet_ct, write
from testkit.study_folders import read_study
from testkit.volumes import series


def reason_for(site, folder):
    record = analyze_files(sorted(filter(lambda path: path.is_file(), folder.rglob("*"))), site.node.analyses)
    assert record["state"] == "not_eligible"
    return record["reason"]


def test_a_chest_pet_without_its_ct_asks_for_the_ct(site, tmp_path):
    (record,) = site.json("analyze", write(tmp_path / "in", only("PT", pet_ct(1))))
    assert record["reason"] == record["series"][0]["reason"]
    assert record["reason"] == (
        "A PET of the thorax is analyzed with its CT, and the study has no usable CT. "
        "Send the CT that was acquired with it."
    )


def test_a_chest_pet_whose_ct_lacks_a_slice_says_that(site, tmp_path):
    images = pet_ct(1)
    del images[20]
    assert "A slice is missing" in reason_for(site, write(tmp_path / "in", images))


def test_a_head_ct_with_thick_slices_is_not_told_to_send_thinner_ones(site, real_data):
    reason = reason_for(site, real_data("odd-series") / "ct-tilted-uneven" / "dicom")
    assert "no lungs" in reason and "thinner" not in reason


def test_a_chest_ct_with_thick_slices_is(site, tmp_path):
    assert "thinner" in reason_for(site, write(tmp_path / "in", only("CT", pet_ct(1))[::3]))


def test_a_head_pet_is_refused_by_the_brain_analysis(site, tmp_path):
    images = altered(images_of(1, PT=synthetic_head(0).pet), Radiopharmaceutical="florbetapir")
    reason = reason_for(site, write(tmp_path / "in", images))
    assert "florbetapir" in reason and "brain" in reason and "thorax" not in reason


@pytest.mark.parametrize("beds", [slice(None), slice(50, 97)], ids=["whole", "one bed"])
def test_the_real_chest_and_the_simulated_one_are_trunks(real_data, beds):
    (pet,) = read_study(real_data("petct-thorax") / "PT_1_PET-AC").series
    assert shows_trunk(series("real", "PT", pet.load().cropped((beds, slice(None), slice(None)))))
    assert shows_trunk(series("simulated", "PT", chest().pet))
