"""CCA-PairLDA at search time, the same for every analysis.

Every function takes a model without topics, or a case without local features, and then leaves topics out.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from cbir_node.domain.case import Blocks
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.scan import squared_distances
from cbir_node.retrieval.topics.lda import fold_in
from cbir_node.retrieval.topics.words import Bag, Vocabulary, word_counts

MIXTURE = "topics"
"""The block of a case's topic mixture: the source topics, then the target topics. It sums to 1."""
COORDINATES = "association"
"""The block in which squared distance is topic distance: 0 if equal, and 1 for the average pair."""
_BAGS_AT_ONCE = 32


def has_topics(model: Model) -> bool:
    return "topics.topic_words" in model.arrays


def topic_weight(model: Model) -> float:
    """Return the topics' share of the analysis's distance, as training chose it."""
    return float(model.manifest["topics"]["weight"]) if has_topics(model) else 0.0


def embed_topics(model: Model, bag: Bag) -> dict[str, NDArray[np.float32]]:
    """Compute a case's `MIXTURE` and `COORDINATES`, one row each."""
    return topics_of_many(model, [bag]) if len(bag) else {}


def topics_of_many(model: Model, bags: Sequence[Bag]) -> dict[str, NDArray[np.float32]]:
    """Compute `MIXTURE` and `COORDINATES` with a row for each bag. No bag may be empty."""
    if not has_topics(model):
        return {}
    topic_words = model.arrays["topics.topic_words"]
    counts = word_counts(documents_of(_vocabulary(model), bags), topic_words.shape[2])
    mixtures = pair_mixtures(counts, topic_words, model.manifest["topics"]["alpha"])
    coordinates = (np.sqrt(mixtures) - model.arrays["topics.center"]) @ model.arrays["topics.projection"]
    return {MIXTURE: mixtures, COORDINATES: coordinates}


def topic_scores(model: Model, query: Blocks, gallery: Gallery) -> NDArray[np.float32] | None:
    """Score the cases by CCA-PairLDA alone, on the scale of `Analysis.scores`.

    None where the query has no topics. A stored case without topics scores 0.
    """
    if not has_topics(model) or not len(query.get(COORDINATES, ())):
        return None
    return _mixed(np.zeros(len(gallery), np.float32), 1.0, query, gallery)


def blend_topics(
    model: Model, scores: NDArray[np.float32], query: Blocks, gallery: Gallery
) -> NDArray[np.float32]:
    """Mix the topics' scores into an analysis's own, at the weight that training chose."""
    if not topic_weight(model) or not len(query.get(COORDINATES, ())):
        return scores
    return _mixed(scores, topic_weight(model), query, gallery)


def documents_of(vocabulary: Vocabulary | None, bags: Sequence[Bag]) -> list[NDArray[np.intp]]:
    """Turn each bag of features into word numbers.

    Without a vocabulary, a bag is one column of word numbers.
    """
    documents = []
    for start in range(0, len(bags), _BAGS_AT_ONCE):
        some = bags[start : start + _BAGS_AT_ONCE]
        features = np.concatenate(some)
        words = vocabulary.words(features) if vocabulary else features[:, 0].astype(np.intp)
        ends = accumulate(map(len, some), initial=0)
        documents += [words[first:last] for first, last in pairwise(ends)]
    return documents


def pair_mixtures(
    counts: NDArray[np.float32], topic_words: NDArray[np.float32], alpha: float
) -> NDArray[np.float32]:
    """Fold each document in against both topic sets, giving (documents, 2 x topics)."""
    return np.asarray(np.concatenate(list(fold_in(counts, topic_words, alpha)), axis=1) / np.float32(2))


def _vocabulary(model: Model) -> Vocabulary | None:
    if "topics.centroids" not in model.arrays:
        return None
    return Vocabulary(model.arrays["topics.centroids"], model.arrays["topics.scale"])


def _mixed(
    scores: NDArray[np.float32], weight: float, query: Blocks, gallery: Gallery
) -> NDArray[np.float32]:
    if COORDINATES not in gallery.blocks:
        return scores
    rows = gallery.blocks[COORDINATES]
    present = slice(None) if len(rows.values) == len(gallery) else np.flatnonzero(np.diff(rows.starts))
    mixed = scores.astype(np.float32)
    mixed[present] += weight * (1 - squared_distances(query[COORDINATES][0], rows.values) - mixed[present])
    return mixed
