from dataclasses import replace

import numpy as np
import pytest

from cbir_node.analyses.contract import Example
from cbir_node.analyses.lesion import similarity, training
from cbir_node.analyses.lesion.description import describe
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.ranking import Candidates, Query, Ranker, one_name_each
from testkit.folds import search
from testkit.outlined_lesions import read_tumors


@pytest.fixture(scope="module")
def tumors(real_data):
    """Every tenth real slice, as the stored cases of three folds and the queries of the fourth."""
    folds = {True: [], False: []}
    for number, one in enumerate(read_tumors(real_data("brain-tumors"), step=10)):
        folds[one.fold == "3"].append(Example(describe(one.image, one.mask, "MR", "head"), number, one.label))
    return folds[False], folds[True]


@pytest.fixture(scope="module")
def model(tumors):
    return training.fit(tumors[0])


def scores(model, stored, queries):
    return search(similarity, model, stored, [query.descriptors for query in queries])


def precision(model, stored, queries):
    nearest = np.argsort(-scores(model, stored, queries))[:, :5]
    labels, own = (np.array([case.label for case in cases]) for cases in (stored, queries))
    return (labels[nearest] == own[:, None]).mean()


def in_group(examples, group):
    name = np.frombuffer(group.encode(), np.uint8).astype(np.float32)[:, None]
    return [replace(one, descriptors={**one.descriptors, "group": name}) for one in examples]


def shuffled(examples):
    labels = np.random.default_rng(0).permutation([one.label for one in examples])
    return [replace(one, label=str(label)) for one, label in zip(examples, labels, strict=True)]


def test_real_tumors_find_their_kind_untrained_and_more_often_after_training(tumors, model):
    untrained, trained = precision(similarity.shipped_model(), *tumors), precision(model, *tumors)
    assert untrained > 0.75
    assert trained > max(untrained + 0.05, 0.88)


def test_appearance_still_ranks_after_training(tumors, model):
    stored, queries = tumors
    assert len(set(scores(model, stored, queries).argmax(axis=1))) > 0.6 * len(queries)
    own = scores(model, stored, stored)
    assert (own.argmax(axis=1) == np.arange(len(stored))).all()
    np.testing.assert_allclose(own.diagonal(), 1, atol=1e-5)


def test_labels_that_the_images_do_not_show_leave_the_lists_alone(tumors):
    stored, queries = tumors
    unlabelled = [replace(one, label=None) for one in stored]
    first, second = (
        scores(training.fit(cases, topics=None), stored, queries) for cases in (shuffled(stored), unlabelled)
    )
    assert np.abs(first - second).mean() < 0.03


def test_one_groups_cases_and_labels_never_shape_anothers_lists(tumors, model, tmp_path):
    stored, queries = tumors
    liver = shuffled(in_group(stored[::4], "abdomen"))
    unlabelled = [replace(one, label=None) for one in in_group(stored[::4], "pelvis")]
    rare = in_group(stored[:10], "knee")
    training.fit([*liver, *stored, *unlabelled, *rare]).save(tmp_path)
    mixed = Model.load(tmp_path)
    np.testing.assert_array_equal(scores(mixed, stored, queries), scores(model, stored, queries))
    np.testing.assert_array_equal(scores(mixed, rare, rare), scores(similarity.shipped_model(), rare, rare))

    def basis(cases):
        ranker = Ranker(similarity, mixed, by_topics=True)
        gallery = Gallery.of([ranker.embed(case.descriptors) for case in cases])
        ranking = ranker.rank(Query(cases[0].descriptors), Candidates(gallery, one_name_each(range(999))), 5)
        return ranking.method, ranking.shaped_by_labels

    assert basis(stored) == ("CCA-PairLDA", True)
    assert basis(unlabelled) == ("PairLDA", False)
    assert basis(rare) == ("descriptor", False)


def test_too_few_patients_keep_the_shipped_model(tumors):
    few = [replace(one, patient=one.patient % 19) for one in tumors[0]]
    assert training.fit(few) is training.fit([]) is similarity.shipped_model()


def test_copies_of_one_lesion_train_a_model_that_scores(tumors):
    copies = [replace(tumors[0][0], patient=number, label="ab"[number % 2]) for number in range(24)]
    assert np.isfinite(scores(training.fit(copies), copies, tumors[1][:2])).all()
