"""Labels act on a list only through `train`, and the page, the record and the report say what it rests on."""

import io
import random
import re

import pydicom
import pytest

from cbir_node.domain.lists import EMPTY_INDEX, SHAPED_BY_LABELS
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.ranking import Query
from cbir_node.services.learning import training
from cbir_node.services.learning.evaluation import evaluate
from cbir_node.services.learning.labels import import_labels
from cbir_node.services.search.similar_cases import load_case, require_case, search, search_unsaved
from cbir_node.store.queries.cases import Shelf
from testkit.studies import pet_ct
from tests.web.support import client_of, record, text_of


def label_all(bench, name, seed=0):
    first_two, rng = bench.node.settings.labels.of(name)[:2], random.Random(seed)
    rows = (f"{one},{rng.choice(first_two)}\n" for one in bench.accessions[name])
    (bench.folder / "labels.csv").write_text("accession,label\n" + "".join(rows))
    assert import_labels(bench.node, bench.folder / "labels.csv").changed > 20


@pytest.fixture
def quick_fit(stocked, monkeypatch):
    """Fitting gives each analysis's shipped arrays under a new version, which ranks no worse."""
    for analysis in stocked.node.analyses.values():
        model = analysis.shipped_model()
        fitted = Model(model.arrays, {**model.manifest, "is_new": True})
        monkeypatch.setattr(type(analysis), "fit", lambda *_, fitted=fitted: fitted)


@pytest.mark.parametrize("name", ["thorax", "nodule", "brain"])
def test_importing_labels_changes_no_list_and_no_score(stocked, name):
    client = client_of(stocked.node, "ana")

    def lists(*fields):
        records = (record(client, accession=one, count=20) for one in stocked.accessions[name][:3])
        return [[match[field] for field in fields] for one in records for match in one["similar"]]

    before, seen = lists("key", "score"), [lists("label")]
    for seed in (0, 1):
        label_all(stocked, name, seed)
        assert lists("key", "score") == before and len(before) == 60
        seen.append(lists("label"))
    assert seen[0] != seen[1] != seen[2]


def test_descriptors_that_are_stored_nowhere_get_the_list_of_their_stored_twin(stocked):
    node = stocked.node
    key = record(client_of(node, "ana"), accession="ACC00002")["retrieval"][0]["key"]
    with node.database.reading() as session:
        row = require_case(session, key)
    case = load_case(node, row)
    twin, *unsaved = search_unsaved(node, Shelf.of(row), Query(case.descriptors, case.findings), 6).matches
    assert (twin.case.key, twin.score) == (key, 1)
    assert [(m.case.key, m.score) for m in unsaved] == [
        (m.case.key, m.score) for m in search(node, row, 5).matches
    ]


@pytest.mark.usefixtures("quick_fit")
def test_a_list_from_a_model_that_labels_shaped_says_so_everywhere(stocked):
    client = client_of(stocked.node, "ana")

    def says_so(accession):
        (search, *_) = record(client, accession=accession)["retrieval"]
        assert not search["index_empty"]
        page = client.get("/lookup", params={"accession": accession})
        return search["shaped_by_labels"], SHAPED_BY_LABELS in text_of(page)

    assert says_so("ACC00001") == (False, False)
    assert training.train(stocked.node, "thorax").is_live
    assert says_so("ACC00001") == (True, True)
    report, _ = stocked.reports(stocked.analyze(pet_ct(70, seed=2))["study_uid"])[0]
    assert any(element.value == SHAPED_BY_LABELS for element in pydicom.dcmread(io.BytesIO(report)).iterall())


@pytest.mark.usefixtures("quick_fit")
def test_the_label_summary_says_how_far_it_can_be_trusted(stocked):
    client = client_of(stocked.node, "ana")

    def page(**more):
        return text_of(client.get("/lookup", params={"accession": stocked.accessions["nodule"][0]} | more))

    label_all(stocked, "nodule")
    assert "has not been measured" in page()
    evaluate(stocked.node, "nodule")
    sentence = r"When 1 of 1 labelled matches were \w+, so was the case itself in (\d+) of (\d+) held-out"
    right, patients = map(int, re.search(sentence, page(count=1)).groups())
    assert patients >= 20 and 0.25 < right / patients < 0.75  # these labels mean nothing
    assert "of a filtered list" in page(label="benign")
    training.train(stocked.node, "nodule")
    assert "has not been measured" in page()


def test_an_empty_index_says_that_it_is_empty(bench):
    own = bench.analyze(pet_ct(1))
    page = client_of(bench.node, "ana").get("/lookup", params={"accession": own["accession"]})
    assert EMPTY_INDEX in text_of(page) and own["retrieval"][0]["index_empty"]
