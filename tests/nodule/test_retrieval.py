import csv
from dataclasses import replace

import numpy as np
import pytest

from cbir_node.analyses.contract import Example
from cbir_node.analyses.nodule.analysis import Nodule
from cbir_node.analyses.nodule.explanation import explain
from cbir_node.analyses.nodule.measuring import measure
from cbir_node.analyses.nodule.ratings import RATINGS, networks_of, with_networks
from cbir_node.domain.finding import Finding
from cbir_node.imaging.volume import Grid, Volume
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.provenance import is_shaped_by_labels
from cbir_node.retrieval.quality import label_array, precisions
from cbir_node.retrieval.ranking import Candidates, Query, Ranker, one_name_each
from testkit.folds import as_examples, read_labels, search
from testkit.nodule_patches import read_patches
from testkit.paper_methods import paper_methods
from testkit.rankers import large_margin_loss
from training.nodule import cross_validation, fit_model


@pytest.fixture(scope="module")
def patches(real_data):
    return read_patches(real_data("nodule-patches"))


def write_set(folder, rows, arrays):
    folder.mkdir()
    np.savez(folder / "patches.npz", **arrays)
    with (folder / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return folder


def test_names_order_and_a_test_folds_labels_do_not_change_its_rankings(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr(fit_model, "_EPOCHS", 2)
    source = real_data("nodule-patches")
    rows = [row | {"fold": str(int(row["fold"]) % 2)} for row in read_labels(source)[:200]]
    with np.load(source / "patches.npz") as file:
        arrays = {name: file[name][:200] for name in file}
    wrong = dict.fromkeys(RATINGS, "1") | {"malignancy_class": "benign", "diameter_mm": "3"}
    changed = [
        row
        | {key: row[key][::-1] for key in ("nodule_key", "patient_id")}
        | (wrong if row["fold"] == "0" else {})
        for row in rows[::-1]
    ]
    before = cross_validation.rank(write_set(tmp_path / "a", rows, arrays), "default")
    after = cross_validation.rank(
        write_set(tmp_path / "b", changed, {k: v[::-1] for k, v in arrays.items()}), "default"
    )
    same = {row["fold"]: [] for row in rows}
    for row in rows:
        same[row["fold"]].append(
            before[row["nodule_key"]] == [key[::-1] for key in after[row["nodule_key"][::-1]]]
        )
    assert all(same["0"])
    assert not any(same["1"])


def test_the_networks_that_describe_a_stored_case_never_saw_its_ratings(patches, monkeypatch):
    monkeypatch.setattr(fit_model, "_EPOCHS", 2)
    some, patient = patches[:120], patches[0].patient
    altered = [
        replace(p, readings=dict.fromkeys(p.readings, 1.0)) if p.patient == patient else p for p in some
    ]
    first, second = fit_model.fit_raters(some), fit_model.fit_raters(altered)
    pairs = zip(first.networks, second.networks, strict=True)
    unchanged = [np.array_equal(a.arrays["read.weight"], b.arrays["read.weight"]) for a, b in pairs]
    assert tuple(np.flatnonzero(unchanged)) == first.new_to[patient]


def test_a_site_learns_its_own_categories_from_partly_labelled_cases(patches):
    """The category is invented, so that the shipped model cannot know it: is a wall within 20 mm?"""
    analysis = Nodule()
    examples = [
        replace(e, label="by a wall" if (e.descriptors["rays"][:, -1] > -300).mean() > 0.15 else "clear")
        for e in as_examples(patches[:600])
    ]
    stored, queries = examples[:450], examples[450:]
    model = analysis.fit([e if i % 4 else replace(e, label=None) for i, e in enumerate(stored)])
    truth = label_array([e.label for e in queries]), label_array([e.label for e in stored])
    before, after = (
        precisions(-search(analysis, m, stored, [e.descriptors for e in queries]), *truth, 5).mean()
        for m in (analysis.shipped_model(), model)
    )
    assert model.manifest["topics"]["method"] == "CCA-PairLDA"
    assert model.manifest["label_share"] > 0 and after > before + 0.02


def test_a_site_without_labels_gets_topics_and_one_with_few_cases_keeps_the_shipped_model(patches):
    analysis = Nodule()
    unlabelled = [replace(example, label=None) for example in as_examples(patches[:150])]
    model = analysis.fit(unlabelled)
    assert model.manifest["topics"]["method"] == "PairLDA"
    cases = [example.descriptors for example in unlabelled[:40]]
    alone = [analysis.embed(model, case) for case in cases]
    for together in (analysis.embed_many(model, cases), analysis.embed_many(model, analysis.prepared(cases))):
        for one, other in zip(alone, together, strict=True):
            assert one.keys() == other.keys() and all(np.allclose(one[k], other[k], atol=1e-4) for k in one)
    fewer = with_networks(model, networks_of(model)[:1])  # other networks must not read the prepared ratings
    (prepared,) = analysis.prepared(cases[:1])
    assert np.array_equal(
        analysis.embed(fewer, prepared)["vector"], analysis.embed(fewer, cases[0])["vector"]
    )
    assert alone[0]["topics"].sum() == pytest.approx(1, abs=1e-4)
    assert (
        analysis.fit(unlabelled[:5]).version == analysis.fit([]).version == analysis.shipped_model().version
    )


def nodule(diameter_mm, **attributes):
    return Finding("nodule", "nodule", (0, 0, 0), {"diameter_mm": diameter_mm}, attributes)


@pytest.mark.parametrize("by_topics", [False, True])
def test_a_small_nodule_is_not_similar_to_a_mass_even_if_their_rays_are_the_same(patches, by_topics):
    ranker, rays = Ranker(Nodule(), Nodule().shipped_model(), by_topics), patches[0].descriptors
    sizes_mm = [46, 19, 15, 12, 6]
    gallery = Gallery.of([ranker.embed(rays, [nodule(size)]) for size in sizes_mm])
    small, large = (
        ranker.rank(Query(rays, [nodule(size)]), Candidates(gallery, one_name_each(sizes_mm)), 5).scores
        for size in (6, 46)
    )
    assert {place: round(score, 2) for place, score in small.items()} == {4: 1, 3: 1, 2: 0.45}
    assert list(large) == [0, 1]


def test_a_score_is_the_pairs_own_whatever_else_is_stored(patches):
    analysis, stored, query = Nodule(), as_examples(patches[1:60]), [patches[0].descriptors]
    together = search(analysis, analysis.shipped_model(), stored, query)[0]
    alone = [search(analysis, analysis.shipped_model(), [one], query)[0, 0] for one in stored[::10]]
    assert together[::10].tolist() == alone


def test_a_model_that_still_holds_a_classifier_ranks_as_if_it_had_none(patches):
    shipped = Nodule().shipped_model()
    older = Model(
        {**shipped.arrays, "outcomes.weights": np.ones((192, 2), "f4"), "outcomes.bias": np.ones(2, "f4")},
        {**shipped.manifest, "outcomes": ["a", "b"], "topics": shipped.manifest["topics"] | {"labelled": 90}},
    )
    scores = [
        search(Nodule(), m, as_examples(patches[1:20]), [patches[0].descriptors]) for m in (shipped, older)
    ]
    assert np.array_equal(*scores)
    assert is_shaped_by_labels(older, shipped) and not is_shaped_by_labels(shipped, shipped)


def test_the_method_names_topics_only_where_they_have_weight(patches):
    shipped = Nodule().shipped_model()

    def method(weight, by_topics):
        model = Model(
            shipped.arrays, {**shipped.manifest, "topics": shipped.manifest["topics"] | {"weight": weight}}
        )
        nothing = Candidates(Gallery.of([]), one_name_each([]))
        return Ranker(Nodule(), model, by_topics).rank(Query(patches[0].descriptors), nothing, 5).method

    assert [method(0, False), method(0.1, False), method(0, True)] == ["descriptor", *["CCA-PairLDA"] * 2]


def test_an_explanation_uses_a_radiologists_words():
    ours = nodule(14, texture="solid", type="juxta-pleural", lobe="right upper")
    assert explain(ours, nodule(12, texture="solid", type="juxta-pleural", lobe="left upper")) == (
        "12 mm against 14 mm here; both solid, abutting the pleura and in an upper lobe."
    )
    assert explain(ours, nodule(12, texture="part-solid", type="pleural tail")) == (
        "12 mm against 14 mm here; part-solid, but solid here; "
        "with a pleural tag, but abutting the pleura here."
    )


def test_texture_mostly_agrees_with_the_radiologists(patches, real_data):
    agreed = {"solid": [], "non-solid": []}
    for patch, row in zip(patches, read_labels(real_data("nodule-patches")), strict=True):
        spacing_mm = float(row["slice_thickness_mm"]), patch.pixel_mm, patch.pixel_mm
        ct = Volume(patch.hu[None], Grid.axial((1, 71, 71), spacing_mm, (0, 0, 0)).index_to_patient_mm)
        if row["texture_class"] in agreed and int(row["n_readers"]) >= 3:
            texture = measure(ct, ct.with_values(patch.mask[None])).texture
            agreed[row["texture_class"]].append(texture == row["texture_class"])
    assert np.mean(agreed["solid"]) > 0.9
    assert np.mean(agreed["non-solid"]) > 0.6


@pytest.mark.parametrize("name", paper_methods("bag"))
def test_every_method_of_the_comparison_finds_planted_classes(name, monkeypatch):
    monkeypatch.setattr("testkit.paper_methods.WORDS", 12)
    monkeypatch.setattr("testkit.paper_methods.TOPICS", 3)
    random, labels = np.random.default_rng(0), np.array(["a", "b"] * 60)
    bags = [{"bag": random.normal([1.5 * (label == "a"), 0], 1, (40, 2)).astype("f4")} for label in labels]
    stored = [Example(bags[i], i, labels[i]) for i in range(100)]
    assert (
        precisions(-paper_methods("bag")[name](stored, bags[100:]), labels[100:], labels[:100], 5).mean()
        > 0.9
    )


def test_the_large_margin_gradient_matches_finite_differences():
    random = np.random.default_rng(0)
    points, projection, step = random.normal(size=(20, 4)), *random.normal(size=(2, 4, 3))
    problem = (
        points,
        (np.arange(20)[:, None] + [2, 4]) % 20,
        (np.arange(20)[:, None] + np.arange(20)) % 2 == 1,
    )
    up, down = (large_margin_loss(projection + size * step, *problem)[0] for size in (1e-6, -1e-6))
    assert (up - down) / 2e-6 == pytest.approx(
        (large_margin_loss(projection, *problem)[1] * step).sum(), rel=1e-4
    )
