import numpy as np

from cbir_node.retrieval.triplets import large_margin, learn_weights


def test_a_misleading_feature_gets_no_negative_weight():
    weights = large_margin(np.array([[1.0, -1.0], [0.5, -2.0]]), np.ones(2, dtype=np.float32), 1e-4)
    np.testing.assert_allclose(weights, [2, 0], atol=0.01)


def test_the_feature_that_carries_the_label_gets_the_weight():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    cases = rng.normal(size=(60, 6)).astype(np.float32)
    cases[:, 4] = labels + rng.normal(0, 0.1, 60)

    def terms(_, one, others):
        return np.abs(cases[others] - cases[one])

    weights = learn_weights(terms, labels, np.arange(60), np.ones(6, dtype=np.float32), 1e-3)
    assert weights[4] > 10 * np.delete(weights, 4).max()
