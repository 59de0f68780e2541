"""The comparison of Zhang et al., on any bags of local features, with the paper's own settings."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import NMF, LatentDirichletAllocation
from sklearn.exceptions import ConvergenceWarning

from cbir_node.analyses.contract import Example
from cbir_node.domain.case import Blocks
from cbir_node.retrieval.quality import Indices, label_array
from cbir_node.retrieval.scan import squared_distance_matrix
from cbir_node.retrieval.topics.cca import Association, regularized_covariance, solve_cca
from cbir_node.retrieval.topics.lda import BETA, fit_pair_lda, fold_in
from cbir_node.retrieval.topics.words import fit_vocabulary, word_counts
from testkit.folds import Method, all_listed
from testkit.rankers import itra, knn, lmnn

WORDS, TOPICS = 200, 20
ALPHA = 50 / TOPICS
_RIDGE = 1e-3

Matrix = NDArray[np.floating]
Views = tuple[Matrix, Matrix]
"""Every case, stored ones first, as a source and as a target."""


@dataclass(frozen=True, slots=True, eq=False)
class Corpus:
    documents: list[Indices]
    """The words of the stored cases."""
    counts: NDArray[np.float32]
    """Of the stored cases, and then of the queries."""
    labels: NDArray[np.str_]

    @property
    def stored(self) -> int:
        return len(self.labels)


def paper_methods(block: str) -> dict[str, Method]:
    """By name. Ranking is by k-NN, and with CCA by Eq. 7, unless the name ends in another."""
    topics = {"plsa": _plsa, "lda": _lda, "pairlda": _pair_lda}
    methods: dict[str, Callable[[Corpus], Matrix]] = {"bow": partial(_ranked, _histograms, knn)}
    for name, views in topics.items():
        methods[name] = partial(_ranked, lambda corpus, views=views: np.hstack(views(corpus)), knn)
        methods[f"cca-{name}"] = partial(_equation_7, views)
    methods["cca-pairlda-knn"] = partial(_ranked, _posterior_means, knn)
    for name, ranker in {"lmnn": lmnn, "itra": itra}.items():
        methods[f"bow-{name}"] = partial(_ranked, _histograms, ranker)
        methods[f"cca-pairlda-{name}"] = partial(_ranked, _posterior_means, ranker)
    return {name: partial(_run, block, method) for name, method in methods.items()}


def _run(
    block: str, method: Callable[[Corpus], Matrix], stored: Sequence[Example], queries: Sequence[Blocks]
) -> Matrix:
    bags = [example.descriptors[block] for example in stored]
    vocabulary = fit_vocabulary(bags, np.array([example.patient for example in stored]), WORDS)
    documents = [vocabulary.words(bag) for bag in [*bags, *(query[block] for query in queries)]]
    counts = word_counts(documents, len(vocabulary.centroids))
    labels = label_array([example.label for example in stored])
    return all_listed(method(Corpus(documents[: len(bags)], counts, labels)))


def _ranked(features: Callable[[Corpus], Matrix], ranker: Callable[..., Matrix], corpus: Corpus) -> Matrix:
    stored, queries = np.split(features(corpus), [corpus.stored])
    return ranker(queries, stored, corpus.labels)


def _histograms(corpus: Corpus) -> Matrix:
    """Square roots, so that Euclidean distance is Hellinger's."""
    return np.sqrt(corpus.counts / corpus.counts.sum(axis=1, keepdims=True))


def _plsa(corpus: Corpus) -> Views:
    """pLSA is non-negative factorization under the Kullback-Leibler divergence."""
    factors = NMF(TOPICS, init="random", solver="mu", beta_loss="kullback-leibler", random_state=0)
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        topic_words = factors.fit(corpus.counts[: corpus.stored]).components_ + 1e-9
    mixtures = fold_in(corpus.counts, topic_words / topic_words.sum(axis=1, keepdims=True), 1e-6)
    return mixtures, mixtures


def _lda(corpus: Corpus) -> Views:
    # scikit-learn accepts no prior above 1.
    model = LatentDirichletAllocation(
        TOPICS, doc_topic_prior=min(ALPHA, 1), topic_word_prior=BETA, random_state=0
    )
    mixtures = model.fit(corpus.counts[: corpus.stored]).transform(corpus.counts)
    return mixtures, mixtures


def _pair_lda(corpus: Corpus) -> Views:
    topic_words = fit_pair_lda(corpus.documents, corpus.counts.shape[1], TOPICS, ALPHA)
    source, target = fold_in(corpus.counts, topic_words, ALPHA)
    return source, target


def _paired(views: Views, corpus: Corpus) -> tuple[Association, Views, Views]:
    """CCA on a random one-to-one pairing within each class: it, the centered views, and the paired rows."""
    order = np.random.default_rng(0).permutation(corpus.stored)
    classes = [order[corpus.labels[order] == label] for label in np.unique(corpus.labels) if label]
    if not classes:
        raise SystemExit("CCA needs labelled cases.")
    pairs = np.concatenate([members[: len(members) // 2 * 2].reshape(-1, 2) for members in classes])
    source, target = (view - view[rows].mean(axis=0) for view, rows in zip(views, pairs.T, strict=True))
    paired = source[pairs[:, 0]], target[pairs[:, 1]]
    return associate_pairs(*paired, _RIDGE), (source, target), paired


def _posterior_means(corpus: Corpus) -> Matrix:
    association, views, _ = _paired(_pair_lda(corpus), corpus)
    return np.hstack(views) @ association.posterior_projection()


def _equation_7(views_of: Callable[[Corpus], Views], corpus: Corpus) -> Matrix:
    """log P(query) + log P(stored), with c drawn from the stored case (Eq. 10) and integrated out.

    The stored case is the source and the query is the target.
    """
    association, (source, target), paired = _paired(views_of(corpus), corpus)
    root = np.sqrt(association.correlations)
    c = source[: corpus.stored] @ association.source_directions * root

    def whitened(view: Matrix, rows: Matrix, directions: Matrix) -> Views:
        """A view's cases, and the mean that each stored case's c gives that view, in units of the spread."""
        covariance = regularized_covariance(rows, _RIDGE)
        loadings = covariance @ directions * root
        spread = covariance - (loadings * association.correlations) @ loadings.T
        whiten = np.linalg.inv(np.linalg.cholesky(spread)).T
        return view @ whiten, c @ loadings.T @ whiten

    stored, own_means = whitened(source[: corpus.stored], paired[0], association.source_directions)
    queries, means = whitened(target[corpus.stored :], paired[1], association.target_directions)
    return -(squared_distance_matrix(queries, means) + np.square(stored - own_means).sum(axis=1)) / 2


def associate_pairs(source: NDArray[np.floating], target: NDArray[np.floating], ridge: float) -> Association:
    """Fit the CCA from one-to-one pairs: row i of `source` goes with row i of `target`."""
    source, target = source - source.mean(axis=0), target - target.mean(axis=0)
    return solve_cca(source, target, (source.T / len(source), target.T), ridge)
