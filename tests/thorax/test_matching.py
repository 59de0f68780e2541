import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbir_node.analyses.contract import Embedded, Example
from cbir_node.analyses.thorax import extent, similarity
from cbir_node.analyses.thorax.analysis import Thorax
from cbir_node.analyses.thorax.description import BAG, EXTENT, PATTERN, PATTERN_FEATURES, ROI_FEATURES, ROIS
from cbir_node.analyses.thorax.regions import Tissue
from cbir_node.analyses.thorax.rings import draw_rings
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from testkit.chests import outcome

QUERY = (3, "right", "hilum", "other side")


def _made_up(rng, tumors, nodes):
    rois = rng.normal(0, 2, (tumors + nodes, 2 + ROI_FEATURES)) * (rng.random(2 + ROI_FEATURES) < 0.7)
    rois[:, 0], rois[:, 1] = np.arange(len(rois)) < tumors, rng.uniform(0.1, 50, len(rois))
    blocks = {ROIS: rois, PATTERN: rng.random((1, PATTERN_FEATURES)), BAG: rng.normal(size=(30, 12))}
    return {name: block.astype(np.float32) for name, block in blocks.items()}


def _gallery(cases):
    return Gallery.of(cases)


counts = st.tuples(st.integers(0, 6), st.integers(0, 10)).filter(any)


@given(st.integers(0, 2**32 - 1), st.lists(counts, min_size=2, max_size=5))
def test_the_scan_is_the_mapping_in_plain_numpy_for_any_sets_of_rois(seed, sizes):
    rng = np.random.default_rng(seed)
    cases = [similarity.embed_rois(_made_up(rng, *size)) for size in sizes]
    weights = rng.random(similarity.WEIGHTS, dtype=np.float32)
    scanned = np.array([similarity.distances(weights, case, _gallery(cases)) for case in cases])
    terms = np.array([[similarity.terms(weights, a, dict(b)) for b in cases] for a in cases])

    np.testing.assert_allclose(scanned, terms @ weights, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(scanned, scanned.T, rtol=1e-4)
    assert np.all(scanned.diagonal() == 0)
    assert np.all((terms >= 0) & (terms <= 1 + 1e-6))


@pytest.mark.parametrize("extra", [(2, 0), (1, 1)], ids=["tumor", "node"])
def test_a_prior_case_with_extra_disease_is_less_similar(extra):
    more = _made_up(np.random.default_rng(0), *extra)
    query, prior = similarity.embed(more | {ROIS: more[ROIS][:1]}), similarity.embed(more)
    model = Thorax().shipped_model()
    itself, other = Thorax().scores(model, query, _gallery([query, prior]))
    assert other < itself == pytest.approx(1)


def test_rings_count_each_tissue_in_its_direction():
    y, x = np.ogrid[-15:16, -15:16]
    roi = (y**2 + x**2 <= 16)[None]
    tissues = np.where(roi, Tissue.ROI, np.where(x < -4, Tissue.MEDIASTINUM, Tissue.LUNG)).astype(np.uint8)
    bins = draw_rings(roi, outward=1).distribution(tissues).reshape(4, 4, 3)  # ring, direction, tissue
    lateral, medial = bins[1:, 2], bins[1:, 3]

    assert not bins[0, :, : Tissue.ROI].any() and not bins[1:, :, Tissue.ROI].any()
    assert not lateral[:, Tissue.MEDIASTINUM].any()
    assert medial[:, Tissue.MEDIASTINUM].all() and not medial[1:, Tissue.LUNG].any()
    assert bins[1:].sum() == pytest.approx(np.pi * (3.6**2 - 1.2**2), rel=0.1)
    mirrored = draw_rings(roi[..., ::-1], outward=-1).distribution(tissues[..., ::-1])
    np.testing.assert_allclose(mirrored, bins.ravel())


def _embedded(*case):
    (found,) = outcome(*case).cases
    return Embedded(found.findings, Thorax().embed(Thorax().shipped_model(), found.descriptors))


def test_a_repeat_scan_comes_first_then_the_same_pattern_and_unrelated_cases_score_nothing():
    priors = [(*QUERY, 1), (5, *QUERY[1:]), (2, "left", "wall", "same side"), (1, "right", "lung", "none")]
    query = _embedded(*QUERY).blocks
    gallery = _gallery([_embedded(*prior).blocks for prior in priors])
    again, alike, *unrelated = Thorax().scores(Thorax().shipped_model(), query, gallery)
    assert 1 > again > alike > 0 > max(unrelated)
    assert query["topics"].sum() == pytest.approx(1, abs=1e-4)


def test_an_explanation_says_what_agrees_what_differs_and_what_was_compared():
    query, match = _embedded(*QUERY), _embedded(1, "right", "lung", "none")
    agrees, rest = Thorax().explain(Thorax().shipped_model(), query, match).split("Differs:")
    differs, mapped = rest.split("Compared:")
    sizes = [round(case.findings[0].measurements["diameter_mm"]) for case in (query, match)]

    assert "lobe (right" in agrees + differs
    assert "site (at the hilum vs within the lung)" in differs
    assert "contralateral vs none" in differs
    assert f"size on PET ({sizes[0]} mm vs {sizes[1]} mm)" in agrees + differs
    assert "tumor with its right" in mapped
    assert f"{query.findings[1].attributes['station']} node with no counterpart" in mapped


def _ball(center_mm, volume_ml):
    return extent.embed_balls(extent.balls_near(np.array([center_mm], float), np.array([volume_ml], float)))


def test_the_overlap_of_two_equal_balls_falls_with_their_distance_as_that_of_gaussians():
    steps_mm = np.array([0, 10, 30, 200])
    stored = _gallery([{EXTENT: _ball((step, 0, 0), 50)} for step in steps_mm]).blocks[EXTENT]
    query = _ball((0, 0, 0), 50)
    np.testing.assert_allclose(
        extent.overlaps(query, stored), np.exp(-(steps_mm**2) / (4 * query[0, 4])), atol=1e-4
    )


def test_sprawling_disease_is_matched_by_its_place_and_a_round_tumor_by_its_pattern():
    (case,) = outcome(*QUERY).cases
    round_tumor = similarity.embed(case.descriptors) | {similarity.SPRAWL: np.zeros((1, 1), np.float32)}
    elsewhere = round_tumor | {EXTENT: _ball((-90, 60, -90), 50)}
    other_nodes = round_tumor | {PATTERN: round_tumor[PATTERN] * (np.arange(PATTERN_FEATURES) < 9)}
    other_nodes[PATTERN][0, 9] = 1
    model, sprawl = Thorax().shipped_model(), {similarity.SPRAWL: np.ones((1, 1), np.float32)}
    by_pattern, by_place, mixed = (
        similarity.scores(model, round_tumor | own, _gallery([elsewhere | theirs, other_nodes | theirs]))
        for own, theirs in (({}, {}), (sprawl, sprawl), ({}, sprawl))
    )
    assert (by_pattern.argmax(), by_place.argmax()) == (0, 1)
    np.testing.assert_allclose(mixed, np.minimum(by_pattern, by_place), atol=1e-6)


@pytest.mark.parametrize("weights", ["shipped", "learned"])
def test_a_case_of_the_first_detector_is_still_its_own_best_match(weights):
    model = Thorax().shipped_model()
    model = Model(model.arrays, {**model.manifest, "weights": weights})
    (case,) = outcome(*QUERY).cases
    old = Thorax().embed(model, {name: case.descriptors[name] for name in (ROIS, PATTERN, BAG)})
    query, alike = _embedded(*QUERY), _embedded(5, *QUERY[1:])
    itself, other = Thorax().scores(model, query.blocks, _gallery([old, alike.blocks]))
    assert itself > max(other, 0.8)
    assert "largely the same" in Thorax().explain(model, query, Embedded(case.findings, old))


def _site(count, label_of):
    rng = np.random.default_rng(1)
    cases = [_made_up(rng, 1, 0) for _ in range(count)]
    for patient, case in enumerate(cases):
        case[ROIS][:, 2:] = 5 + 0.1 * case[ROIS][:, 2:]
        case[ROIS][0, 7] = 10 * (patient % 2)
    return [Example(case, patient, label_of(patient)) for patient, case in enumerate(cases)]


def test_a_sites_labels_teach_the_weights_what_its_outcomes_depend_on():
    examples = _site(80, lambda patient: "ab"[patient % 2])

    def precision(model):
        stored = _gallery([Thorax().embed(model, example.descriptors) for example in examples[:50]])
        queries = (Thorax().embed(model, example.descriptors) for example in examples[50:])
        return np.mean(
            [Thorax().scores(model, q, stored).argmax() % 2 == i % 2 for i, q in enumerate(queries)]
        )

    model = Thorax().fit(examples[:50])
    assert precision(model) > 0.95 > precision(Thorax().shipped_model())
    assert model.arrays["weights"].min() >= 0
    assert model.manifest["topics"]["method"] == "CCA-PairLDA"


@pytest.mark.parametrize(("count", "method"), [(30, "PairLDA"), (3, "descriptor"), (0, "descriptor")])
def test_without_labels_the_shipped_weights_stay(count, method):
    examples = _site(count, lambda _: None)
    only_foci = [
        Example({**one.descriptors, ROIS: one.descriptors[ROIS][:0], BAG: one.descriptors[BAG][:0]}, 99, None)
        for one in examples[:1]
    ]
    model = Thorax().fit(examples + only_foci)
    np.testing.assert_array_equal(model.arrays["weights"], Thorax().shipped_model().arrays["weights"])
    assert model.manifest["topics"]["method"] == method
