import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cbir_node.retrieval.scan import best


@given(seed=st.integers(0, 10**6), size=st.sampled_from([0, 3, 100, 20_000]), count=st.integers(1, 200))
def test_the_best_are_those_of_a_full_sort_with_their_ties(seed, size, count):
    rng = np.random.default_rng(seed)
    scores = rng.normal(rng.uniform(-3, 1), 1, size).round(rng.integers(1, 5)).astype(np.float32)
    last = np.sort(scores)[::-1][:count].min(initial=np.inf)
    np.testing.assert_array_equal(best(scores, count), np.flatnonzero((scores >= last) & (scores > 0)))
