"""What the store keeps, on both databases."""

import pytest

from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.services.access import accounts, audit
from cbir_node.services.access.audit import Actor
from cbir_node.services.admin import forget
from cbir_node.services.delivery.sending import deliver_due
from cbir_node.services.intake.retention import purge_expired
from cbir_node.services.learning import training
from cbir_node.services.reader.feedback import give_feedback, set_label
from cbir_node.services.reader.lookup import similar_records, todays_records
from cbir_node.services.search.filters import Filters
from cbir_node.services.search.records import status_records
from cbir_node.services.search.study_keys import find_studies
from cbir_node.store.queries import verdicts
from testkit.programs import storescp
from tests.archive.holdings import Spots, chest, identity, series

READER = Actor("reader", "127.0.0.1")


@pytest.fixture
def bench(bench, database_url):
    bench.configure(database__url=database_url)
    bench.node.analyses = {"nodule": Spots()}
    for number in range(3):
        bench.analyze(chest(number))
    return bench


def key_of(bench, number):
    return similar_records(bench.node, identity(number).accession)[0]["retrieval"][0]["key"]


def test_studies_are_found_by_each_key_and_listed_with_the_last_changed_first(bench):
    study = identity(1)
    with bench.node.database.reading() as session:
        for typed in (study.uid, study.accession.lower(), study.patient.id, key_of(bench, 1).lower()):
            assert [found.uid for found in find_studies(session, typed)] == [study.uid]
    assert [record["accession"] for record in status_records(bench.node, most=2)] == ["ACC00002", "ACC00001"]


def test_a_key_a_label_and_a_verdict_survive_a_new_analysis(bench):
    key, other = key_of(bench, 0), key_of(bench, 1)
    set_label(bench.node, READER, key, "benign")
    give_feedback(bench.node, READER, key, other, True)
    assert len(bench.analyze(series(identity(0), number=2))["series"]) == 2
    with bench.node.database.reading() as session:
        ((verdict, query, match),) = verdicts.newest(session, "nodule", 10)
        found = find_studies(session, "ACC00002")
    assert (verdict.is_similar, query.key, match.key) == (True, key, other)
    (record,) = todays_records(bench.node, found, filters=Filters(label="benign", sex="F"))
    assert [(case["key"], case["label"]) for case in record["similar"]] == [(key, "benign")]


def test_the_dicom_is_deleted_only_after_delivery_and_retention_and_the_case_stays(bench, tmp_path):
    bench.time += 8 * 86_400
    assert purge_expired(bench.node) == 0
    with storescp(tmp_path / "pacs", bench.pacs_port) as received:
        deliver_due(bench.node)
        assert len(received()) == 6 and purge_expired(bench.node) == 0
    bench.time += 8 * 86_400
    assert purge_expired(bench.node) == 3 and not bench.node.spool.names()
    assert len(similar_records(bench.node, "ACC00000")[0]["similar"]) == 2


def test_a_trained_model_goes_live_and_can_be_undone(bench):
    for number in range(3, 16):
        bench.analyze(chest(number))
    shipped = bench.node.index.model("nodule").version
    assert training.train(bench.node, "nodule").version == bench.node.index.model("nodule").version != shipped
    assert training.undo_training(bench.node, "nodule") == bench.node.index.model("nodule").version == shipped


def test_a_forgotten_patient_leaves_every_list_and_the_audit_trail_keeps_who_did_it(bench):
    gone = SyntheticStudy.numbered(0).patient.id
    forget.forget(bench.node, forget.find_target(bench.node, gone), "administrator")
    forget.wipe(bench.node)
    assert [len(record["similar"]) for record in status_records(bench.node)] == [1, 0]
    trail = "".join(audit.export(bench.node, READER, None, None, patient_id=gone))
    assert "forgot the patient" in trail and gone not in trail


def test_a_token_ends_with_its_time_or_its_user(bench):
    accounts.add(bench.node, READER, "program", None)
    short, long = (accounts.new_token(bench.node, READER, "program", days) for days in (1, 30))
    bench.time += 2 * 86_400
    assert accounts.holder(bench.node, short, "", is_token=True) is None
    assert accounts.holder(bench.node, long, "", is_token=True).name == "program"
    accounts.remove(bench.node, READER, "program")
    assert accounts.holder(bench.node, long, "", is_token=True) is None
