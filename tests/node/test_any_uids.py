"""New UIDs and another order of files change no finding, in a study where every choice is a tie."""

import copy
import random
from functools import cache

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydicom import uid

from cbir_node.dicom.files.synthesis import SyntheticStudy, synthesize
from cbir_node.imaging.smoothing import smoothed
from cbir_node.services.admin.analyze_folders import analyze_files
from testkit.studies import altered, block, chest, write
from testkit.study_folders import read_study

UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID")


@cache
def crowded_study():
    """Two CTs and two PETs that differ only in their pixels, with slices twice and a second pass."""
    made, study, images = chest(), SyntheticStudy.numbered(1), []
    for modality, volume in (("CT", made.ct), ("PT", made.pet)):
        for number, version in enumerate((volume, smoothed(volume, 3))):
            images += altered(list(synthesize(study, modality, version, series=number)), SeriesNumber=1)
    again = copy.deepcopy(images[10:13] + images[-13:-10])
    second_pass = altered(copy.deepcopy(images[20:40]), AcquisitionNumber=2, RescaleIntercept=30)
    for number, image in enumerate(again + second_pass):
        image.SOPInstanceUID = f"1.2.{number}"
    return images + again + second_pass


def renamed(folder, images, seed):
    """Gives new UIDs in place, which spares copying the images."""
    rng, new = random.Random(seed), {}
    for image in images:
        for keyword in UIDS:
            setattr(image, keyword, new.setdefault(image.get(keyword), f"2.25.{rng.getrandbits(100)}"))
    return write(folder, rng.sample(images, len(images)))


@pytest.fixture
def findings(site, tmp_path_factory):
    def of(seed):
        paths = sorted(renamed(tmp_path_factory.mktemp("study"), crowded_study(), seed).iterdir())
        return [{**one, "id": None} for one in analyze_files(paths, site.node.analyses)["findings"]]

    return cache(of)


@settings(max_examples=2, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(1, 10**6))
def test_the_findings_are_the_same(findings, seed):
    assert findings(seed) == findings(0) != []


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    modalities=st.lists(st.sampled_from(["CT", "PT", "MR"]), min_size=2, max_size=4),
    seed=st.integers(1, 10**6),
)
def test_every_analysis_is_handed_the_same_series_in_the_same_order(modalities, seed, tmp_path_factory):
    images = []
    for number, modality in enumerate(modalities):
        one = altered(block(modality, 5), SeriesInstanceUID=f"1.2.{number}")
        one[0].PixelData = bytes([number + 1]) + one[0].PixelData[1:]
        for image in one + (twice := copy.deepcopy(one[:2])):
            image.SOPInstanceUID = uid.generate_uid()
        images += one + twice
    first, second = (read_study(renamed(tmp_path_factory.mktemp("study"), images, one)) for one in (0, seed))
    assert [one.load().values.tobytes() for one in first.series] == [
        one.load().values.tobytes() for one in second.series
    ]
    assert len(first.series) == len(modalities)
