import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbir_node.retrieval.quality import estimate, nearest, patient_folds, patient_splits, quality_by_class
from cbir_node.retrieval.scan import squared_distance_matrix, squared_distances


@given(st.lists(st.integers(0, 12), min_size=1, max_size=40), st.integers(2, 5))
def test_no_patient_is_on_both_sides_and_names_do_not_matter(patients, folds):
    patients = np.array(patients)
    for kept, held_out in patient_splits(patients, folds):
        assert not set(patients[kept]) & set(patients[held_out])
        assert len(kept) + len(held_out) == len(patients)
    assert np.array_equal(
        patient_folds(patients, folds), patient_folds([f"p{-7 * p}" for p in patients], folds)
    )


def test_nearest_and_both_distances_agree_with_plain_numpy():
    queries, rows = np.random.default_rng(0).normal(100, 1, (2, 30, 7)).astype("f4")
    plain = np.square(queries[:, None] - rows).sum(axis=2)
    assert np.allclose(squared_distance_matrix(queries, rows), plain, atol=1e-3)
    assert np.allclose(squared_distances(queries[0], rows), plain[0])
    assert np.array_equal(nearest(plain, 4), plain.argsort(axis=1)[:, :4])
    assert nearest(plain, 99).shape == (30, 30)
    with pytest.raises(ValueError, match="cannot be compared"):
        squared_distances(queries[0, :3], rows)


def test_copies_of_a_patients_case_do_not_narrow_the_interval():
    values = np.random.default_rng(0).uniform(size=50)
    once, tenfold = estimate(values, range(50)), estimate(values.repeat(10), np.arange(50).repeat(10))
    assert once.high - once.low == pytest.approx(2 * 1.96 * values.std() / 50**0.5, rel=0.15)
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high))


def test_precision_recall_and_chance_by_class():
    figures = quality_by_class(np.array(["a", "a", "b"]), [0, 1, 2], [5, 3, 1], 5, [20, 20, 80], 100)
    assert (figures["a"].precision.value, figures["a"].recall.value) == pytest.approx((0.8, 0.2))
    assert (figures["b"].queries, figures["b"].chance_precision) == (1, 0.8)
