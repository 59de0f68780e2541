from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from cbir_node.retrieval.topics import lda
from cbir_node.retrieval.topics.cca import associate_classes
from cbir_node.retrieval.topics.lda import BETA, Chain, fit_pair_lda, fold_in
from cbir_node.retrieval.topics.words import word_counts
from testkit.paper_methods import associate_pairs


def planted(documents, seed=0):
    random = np.random.default_rng(seed)
    topic_words = np.random.default_rng(99).dirichlet(np.full(60, 0.08), 5)
    mixtures = random.dirichlet(np.full(5, 0.3), documents)
    return topic_words, mixtures, [random.choice(60, 100, p=mixture @ topic_words) for mixture in mixtures]


def test_both_halves_recover_planted_topics_and_new_cases_their_mixtures():
    truth, _, documents = planted(400)
    _, mixtures, new = planted(50, seed=1)
    fitted = fit_pair_lda(documents, 60, 5, 0.3)
    for found, folded in zip(fitted, fold_in(word_counts(new, 60), fitted, 0.3), strict=True):
        gaps = np.abs(truth[:, None] - found).sum(axis=2) / 2
        rows, columns = linear_sum_assignment(gaps)
        assert gaps[rows, columns].max() < 0.08
        assert np.abs(folded[:, columns] - mixtures).mean() < 0.03


def test_fold_in_gives_a_case_the_same_mixture_in_any_company():
    truth, _, documents = planted(5)
    counts, topic_words = word_counts(documents, 60), (truth + 1e-6).astype("f4")
    assert np.allclose(
        fold_in(counts, topic_words, 0.3)[:1], fold_in(counts[:1], topic_words, 0.3), atol=1e-6
    )


def equation_1(source, target, i, j, alpha, size):
    """The paper's joint conditional over (k, k') for word i of a source and word j of a target."""
    table = np.zeros((2, 2))
    for k, other_k in product(range(2), repeat=2):
        table[k, other_k] = 1
        for tokens, at, topic in ((source, i, k), (target, j, other_k)):
            (document, word, _), rest = tokens[at], tokens[:at] + tokens[at + 1 :]
            with_word = sum(w == word and z == topic for _, w, z in rest)
            in_topic = sum(z == topic for _, _, z in rest)
            in_document = sum(d == document and z == topic for d, _, z in rest)
            table[k, other_k] *= (with_word + lda.BETA) / (in_topic + size * lda.BETA) * (in_document + alpha)
    return table / table.sum()


def test_two_chains_sweep_as_equation_1_does(monkeypatch):
    """Where one sweep leads from a fixed state: by Eq. 1, and counted over many runs of the sampler."""
    monkeypatch.setattr(lda, "BETA", 0.2)
    halves, alpha, runs = ([[0, 1], [1]], [[2], [2, 0]]), 0.4, 12_000
    chains = [
        Chain([np.array(words) for words in half], 3, 2, alpha, seed) for seed, half in enumerate(halves)
    ]
    saved = [(c.assigned.copy(), c.word_topic.copy(), c.document_topic.copy()) for c in chains]
    places = [[(d, word) for d, words in enumerate(half) for word in words] for half in halves]
    expected = {}
    for end in product(product(range(2), repeat=3), repeat=2):
        expected[end] = 1.0
        for i in range(3):
            states = [[*new[:i], *old[0][i:]] for new, old in zip(end, saved, strict=True)]
            tokens = [
                [(*p, z) for p, z in zip(*pair, strict=True)] for pair in zip(places, states, strict=True)
            ]
            expected[end] *= equation_1(*tokens, i, i, alpha, 3)[end[0][i], end[1][i]]
    seen = Counter()
    for _ in range(runs):
        for chain, state in zip(chains, saved, strict=True):
            chain.assigned, chain.word_topic, chain.document_topic = (array.copy() for array in state)
            chain.sweep()
        seen[tuple(tuple(chain.assigned.tolist()) for chain in chains)] += 1
    chi_square = sum((seen[end] - runs * p) ** 2 / (runs * p) for end, p in expected.items())
    assert chi_square < 104  # the 99.9th percentile at 63 degrees of freedom


def test_counts_and_likelihood_follow_the_assignments():
    documents = [np.array([0, 1, 1, 3]), np.array([], int), np.array([2, 3])]
    chain = Chain(documents, 4, 3, 0.5)
    for _ in range(20):
        chain.sweep()
    tokens = list(zip([0, 0, 0, 0, 2, 2], chain.words, chain.assigned, strict=True))
    total = 0.0
    for n, (document, word, topic) in enumerate(tokens):
        before = tokens[:n]
        total += np.log(sum(d == document and z == topic for d, _, z in before) + 0.5)
        total -= np.log(sum(d == document for d, _, _ in before) + 1.5)
        total += np.log(sum(w == word and z == topic for _, w, z in before) + BETA)
        total -= np.log(sum(z == topic for _, _, z in before) + 4 * BETA)
    assert chain.log_likelihood() == pytest.approx(total / 6)


def test_a_word_outside_the_vocabulary_is_refused():
    with pytest.raises(ValueError, match="from 0 to 2"):
        Chain([np.array([0, 3])], 3, 2, 0.1)


def test_cca_recovers_a_planted_correlation_and_its_cause():
    random = np.random.default_rng(0)
    c = random.normal(size=(8000, 1))
    views = [
        np.hstack([0.8**0.5 * c + 0.2**0.5 * random.normal(size=c.shape), random.normal(size=(8000, 3))])
        for _ in "st"
    ]
    source, target = (view @ random.normal(size=(4, 4)) + 5 for view in views)
    association = associate_pairs(source, target, 0.0)
    both = np.hstack([source, target])
    posterior = (both - both.mean(axis=0)) @ association.posterior_projection()[:, 0]
    assert association.correlations[0] == pytest.approx(0.8, abs=0.015)
    assert association.correlations[1] < 0.06
    assert abs(np.polyfit(posterior, c[:, 0], 1)[0]) == pytest.approx(1, abs=0.02)
    assert abs(np.corrcoef(posterior, c[:, 0])[0, 1]) == pytest.approx((1.6 / 1.8) ** 0.5, abs=0.01)


def test_the_closed_form_equals_forming_every_pair_of_a_class():
    random = np.random.default_rng(0)
    classes = np.repeat(["a", "b", "c"], 15)
    source, target = (np.vstack([random.dirichlet(a, 15) for a in 1 + 4 * np.eye(3, 5)]) for _ in "st")
    rows, columns = np.nonzero(classes[:, None] == classes)
    by_pairs = associate_pairs(source[rows], target[columns], 0.01)
    assert associate_classes(source, target, classes, 0.01).correlations == pytest.approx(
        by_pairs.correlations
    )
    assert len(by_pairs.correlations) == 2
