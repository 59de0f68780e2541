from dataclasses import replace

import numpy as np
import pytest

from cbir_node.analyses.contract import Embedded
from cbir_node.analyses.lesion import similarity
from cbir_node.analyses.lesion.description import describe, group_of
from cbir_node.analyses.lesion.explanation import explain
from cbir_node.analyses.lesion.section import widest_slice
from cbir_node.domain.finding import Finding
from cbir_node.errors import NotEligible
from cbir_node.imaging.masks import bounding_box
from cbir_node.imaging.volume import Grid, Volume
from cbir_node.retrieval.gallery import Gallery
from testkit.painted_lesions import painted_lesion


def embedded(image, mask, modality="MR"):
    return similarity.embed(similarity.shipped_model(), describe(image, mask, modality, "any"))


def score(first, second):
    return float(similarity.scores(similarity.shipped_model(), first, Gallery.of([second]))[0])


def liver(lesion_hu, core_hu, radii=(14, 14), column=100):
    y, x = np.indices((200, 200))
    reach = np.hypot((y - 100) / radii[0], (x - column) / radii[1])
    hu = np.select(
        [reach < 0.55, reach < 1, np.hypot(y - 100, x - 100) < 95], [core_hu, lesion_hu, 100], -1000
    )
    matrix = Grid.axial((1, 200, 200), 1, (0, 0, 0)).index_to_patient_mm
    return Volume(hu.astype(np.int16)[None], matrix), Volume((reach < 1)[None], matrix)


@pytest.mark.parametrize("seed", range(3))
def test_neither_an_mrs_gain_nor_the_side_nor_the_pixel_size_changes_a_lesion(seed):
    image, mask = painted_lesion(seed, "MR")
    own = embedded(image, mask)
    assert score(own, embedded(image.with_values(image.values * 37), mask)) > 0.9999
    assert score(own, embedded(*(v.with_values(v.values[..., ::-1]) for v in (image, mask)))) > 0.98
    halved = np.diag([1, 1, 0.5, 1])
    finer = (Volume(v.values.repeat(2, axis=2), v.index_to_patient_mm @ halved) for v in (image, mask))
    assert score(own, embedded(*finer)) > 0.9
    assert score(own, embedded(*painted_lesion(seed + 10, "MR"))) < 0.7


@pytest.mark.parametrize(
    "axes",
    [
        [[0, 0, 1], [1, 0, 0], [0, -1, 0]],  # coronal
        [[1, 0, 0], [0, 0, 1], [0, -1, 0]],  # sagittal
    ],
)
def test_a_slice_is_read_as_a_viewer_shows_it_however_it_is_stored(axes):
    image, mask = painted_lesion(1, "MR")
    matrix = np.eye(4)
    matrix[:3, :3] = np.array(axes) * image.grid.spacing_mm
    upright = [Volume(volume.values, matrix) for volume in (image, mask)]
    upside_down = [volume.cropped((slice(None), slice(None, None, -1), slice(None))) for volume in upright]
    transposed = [Volume(volume.values.swapaxes(1, 2), matrix[:, [0, 2, 1, 3]]) for volume in upright]
    for stored in (upright, upside_down, transposed):
        assert score(embedded(image, mask), embedded(*stored)) > 0.999


def test_an_outline_in_3d_is_described_by_its_widest_slice():
    image, mask = painted_lesion(2, "CT")
    half = mask.values & (np.cumsum(mask.values).reshape(mask.values.shape) % 2 == 0)
    series = image.with_values(np.concatenate([0 * image.values, 0 * image.values, image.values]))
    whole = mask.with_values(np.concatenate([half & False, half, mask.values]))
    whole = whole.cropped(bounding_box(whole.values))
    expected = describe(image, mask, "CT", "Leber, portalvenös")
    for given in ((series, whole), widest_slice(series, whole)):
        np.testing.assert_equal(describe(*given, "CT", "Leber, portalvenös"), expected)
    assert group_of(expected) == "Leber, portalvenös"


def test_the_padding_of_a_ct_counts_as_air():
    image, mask = liver(40, 40, column=178)
    padded = image.with_values(np.where(image.values == -1000, -3024, image.values))
    assert score(embedded(image, mask, "CT"), embedded(padded, mask, "CT")) > 0.9999


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize("pixels", [np.s_[0, 0, 0], np.s_[0, 90], np.s_[:], np.s_[0, ::170, ::170]])
def test_any_outline_on_any_image_gives_finite_figures(pixels, modality):
    image, mask = painted_lesion(0, modality)
    inside = np.zeros_like(mask.values)
    inside[pixels] = True
    for values in (
        image.values,
        0 * image.values,
        image.values * np.float32("nan"),
        image.values[:, :92, :40],
    ):
        own = embedded(image.with_values(values), mask.with_values(inside), modality)
        assert score(own, own) == pytest.approx(1)


def test_an_empty_outline_is_refused():
    image, mask = painted_lesion(0, "MR")
    with pytest.raises(NotEligible, match="holds no pixel"):
        describe(image, mask.with_values(mask.values & False), "MR", "any")


def test_a_match_is_explained_in_a_radiologists_words():
    finding = Finding("lesion", "lesion", (0, 0, 0), {"diameter_mm": 28})
    cyst = Embedded((finding,), embedded(*liver(5, 5), "CT"))
    larger = replace(finding, measurements={"diameter_mm": 40})
    ring = Embedded((larger,), embedded(*liver(220, 20, radii=(20, 9), column=178), "CT"))
    assert explain(cyst, cyst).endswith("here; both hypodense, homogeneous, round and central.")
    sentence = explain(cyst, ring)
    assert sentence.startswith("40")
    for clause in (
        "heterogeneous, but homogeneous here",
        "with a darker center",
        "elongated, but round here",
    ):
        assert clause in sentence
    assert "peripheral, but central here" in sentence
