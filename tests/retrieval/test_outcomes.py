import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.outcomes import apportion, embed_outcomes, fit_outcomes

MODEL = Model({}, {"outcomes": ["a", "b"]})


def traded(labels, scores, share_of_a):
    result = np.array(scores, "f4")
    apportion(
        MODEL, result, {"outcomes": np.array([[share_of_a, 1 - share_of_a]])}, Gallery({}, np.array(labels))
    )
    return result


def listed(labels, scores, share_of_a):
    return "".join(np.array(labels)[np.argsort(-traded(labels, scores, share_of_a))])


def test_the_likelier_outcome_leads_and_doubt_brings_the_other_sooner():
    labels, scores = list("ba" * 60), np.linspace(0.9, 0.89, 120)
    first_other = [listed(labels, scores, share).index("b") for share in (0.55, 0.75, 0.9)]
    assert 0 < first_other[0] < 3 < first_other[1] < first_other[2] < 60


def test_an_identical_case_stays_first_whatever_its_label():
    assert listed(["a", "a", "b"], [0.9, 0.8, 1.0], 0.999) == "baa"


def test_an_unrelated_case_is_never_brought_in():
    assert listed(["b", "a"], [0.5, -0.1], 0.999) == "ba"


@given(st.lists(st.sampled_from(["a", "b", "", "other"]), min_size=1, max_size=30), st.floats(0.01, 0.99))
def test_only_labelled_cases_trade_and_each_outcome_keeps_its_order(labels, share):
    scores, labels = np.linspace(0.95, 0.05, len(labels), dtype="f4"), np.array(labels)
    result, known = traded(labels, scores, share), np.isin(labels, ["a", "b"])
    assert np.array_equal(result[~known], scores[~known])
    assert np.array_equal(np.sort(result), np.sort(scores))
    assert all((np.diff(result[labels == label]) < 0).all() for label in "ab")


def test_a_large_gallery_gives_the_list_of_its_best_part():
    random = np.random.default_rng(0)
    scores, labels = random.permutation(np.linspace(-1, 0.9, 100_000)), random.choice(["a", "b"], 100_000)
    best = scores > 0.85
    assert listed(labels, scores, 0.7)[:50] == listed(labels[best], scores[best], 0.7)[:50]


def test_outcomes_are_learned_only_where_held_out_patients_bear_them_out():
    random = np.random.default_rng(0)
    features = random.normal(size=(300, 6)).astype("f4")
    classes = np.where(features[:, 0] + random.normal(0, 0.5, 300) > 0.5, "b", "a")
    model = fit_outcomes(features, classes, np.arange(300))
    shares = embed_outcomes(model, np.array([[-2, 0, 0, 0, 0, 0], [3, 0, 0, 0, 0, 0]], "f4"))["outcomes"]
    assert shares[0, 0] > 0.9
    assert shares[1, 1] > 0.9
    assert embed_outcomes(fit_outcomes(features, random.permutation(classes), np.arange(300)), features) == {}
