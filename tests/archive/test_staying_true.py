"""Reconciliation, `forget`, and the upkeep of the index."""

import zlib
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from cbir_node.domain.patient import Patient
from cbir_node.errors import Refused
from cbir_node.services.admin import forget
from cbir_node.services.archive.reconcile import corrected
from cbir_node.services.archive.requests import request_studies
from cbir_node.services.learning import background_jobs
from cbir_node.services.reader.lookup import similar_records
from cbir_node.services.runtime import schedule, work
from cbir_node.store.queries import cases, labels, models, outbox, studies
from testkit.programs import postgresql, until
from testkit.sites import Bench
from testkit.stored_cases import searchable_cases
from tests.archive.archives import send
from tests.archive.holdings import DAY, Spots, chest, identity, series
from tests.archive.test_crawling import daily, uids

WEEK = DAY - timedelta(7), DAY


def listed_for(site, number):
    (record,) = similar_records(site.node, identity(number).uid)
    return {case["study_uid"]: case["label"] for case in record["similar"]}


def files_naming(folder, *words):
    return [
        (path.name, word)
        for path in folder.rglob("*")
        for word in words
        if word in str(path) or (path.is_file() and word.encode() in path.read_bytes())
    ]


def forget_now(site, key, **options):
    forget.forget(site.node, forget.find_target(site.node, key, **options), "test")
    forget.wipe(site.node)


def test_a_study_that_leaves_the_archive_is_hidden_and_returns_with_its_label(crawling):
    images = daily(3)
    with crawling.archive(images).running() as archive, crawling.running():
        crawling.crawl(*WEEK)
        send(crawling.port, chest(50))  # never seen in the archive
        until(crawling.reported)
        with crawling.node.database.writing() as session:
            (row,) = cases.by_keys(session, [crawling.keys()[identity(1).uid]]).values()
            labels.set_label(session, row, "benign")
        assert listed_for(crawling, 0)[identity(1).uid] == "benign"

        archive.hold([])
        assert "finds none" in crawling.crawl(*WEEK)["problem"]
        assert crawling.searchable() == uids(0, 1, 2, 50)

        archive.hold(images[:5] + images[10:])
        assert crawling.crawl(*WEEK)["hidden"] == crawling.status()["hidden"] == 1
        assert sorted(listed_for(crawling, 0)) == uids(2, 50)

        archive.hold(images)
        assert crawling.crawl(*WEEK)["fetched"] == 0
        assert listed_for(crawling, 0)[identity(1).uid] == "benign"
    with crawling.running():
        assert "cannot be reached" in crawling.crawl(*WEEK)["problem"]
    assert crawling.searchable() == uids(0, 1, 2, 50)


def test_days_on_which_the_archive_had_lost_everything_are_listed_again(crawling):
    with crawling.archive().running() as archive, crawling.running():
        crawling.crawl()
        archive.hold(daily(1))
        assert crawling.crawl()["indexed"] == 1


def test_a_study_that_moves_to_another_patient_leaves_that_patients_list(crawling):
    with crawling.archive(daily(3)).running() as archive, crawling.running():
        crawling.crawl()
        assert sorted(listed_for(crawling, 0)) == uids(1, 2)
        archive.hold(chest(0) + chest(1, DAY - timedelta(1), identity(0).patient) + daily(3)[10:])
        assert crawling.crawl()["fetched"] == 0
    assert crawling.record(identity(1).uid)["patient_id"] == identity(0).patient.id
    assert sorted(listed_for(crawling, 0)) == uids(2)


def test_what_a_character_set_or_a_missing_key_loses_is_no_change_of_patient():
    own = Patient("P1", "NORTH", "山田^太郎", "19500102", "M")
    assert corrected(own, Patient("P1", "", "??^??")) is None
    assert corrected(own, Patient()) is None
    assert corrected(own, Patient("P1", "", "", "19600102")) == replace(own, birth_date="19600102")
    assert corrected(own, Patient("P2", "", "Roe^Ann")) == Patient("P2", "NORTH", "Roe^Ann")


def test_a_forgotten_patient_is_in_no_file_and_no_list_and_is_not_fetched_again(crawling):
    crawling.configure(reports__include_accessions=True)
    patient = Patient("GONE4711", "NORTH", "Vanishing^Vera", "19470311", "F")
    own = [identity(number, patient=patient) for number in (11, 12, 13, 14)]
    held = daily(2) + series(own[0]) + series(own[1], "MR", SeriesDescription="T2")
    stray = [*chest(60), *series(identity(60, patient=patient), number=2)]
    with crawling.archive(held).running() as archive, crawling.running():
        crawling.crawl()
        send(crawling.port, series(own[2]) + chest(50) + stray)
        until(lambda: len(crawling.reported()) == 3)
        assert {own[0].uid, own[2].uid} & set(listed_for(crawling, 50))
        words = [
            "GONE4711",
            "Vanishing",
            "19470311",
            *(one.uid for one in own),
            *(one.accession for one in own),
        ]
        assert len({word for _, word in files_naming(crawling.node.settings.data_dir, *words)}) >= 8

        forget_now(crawling, "GONE4711")
        assert not files_naming(crawling.node.settings.data_dir, *words)
        archive.hold(held + series(own[3]))
        assert crawling.crawl(*WEEK)["found"] == 0
        assert request_studies(crawling.node, patient_id="GONE4711") == []
    assert not files_naming(crawling.node.settings.data_dir, *words)
    assert crawling.searchable() == uids(0, 1, 50, 60) and sorted(listed_for(crawling, 50)) == uids(0, 1, 60)
    assert len(list((crawling.node.settings.data_dir / "cases").rglob("*.npz"))) == 4
    with crawling.node.database.reading() as session:
        (report,) = outbox.reports(session, studies.by_uid(session, identity(50).uid).id)
        (text,) = (zlib.decompress(row.deflated) for row in report.objects)
    assert identity(0).accession.encode() in text and not any(word.encode() in text for word in words)


def test_forgetting_one_study_even_in_the_middle_of_its_move_keeps_the_patients_others(crawling):
    patient = identity(1).patient

    def forget_meanwhile(study_uid, sent):
        if (study_uid, sent) == (identity(1).uid, 2):
            forget_now(crawling, study_uid)

    crawling.configure(peers__pacs__stall_seconds=4)
    with (
        crawling.archive(chest(1) + chest(2, DAY - timedelta(1), patient)).running() as archive,
        crawling.running(),
    ):
        archive.fault = forget_meanwhile
        crawling.crawl(*WEEK)
        until(lambda: not crawling.node.spool.names())
        assert crawling.crawl(*WEEK)["found"] == 0
    assert crawling.searchable() == uids(2) and crawling.record(identity(1).uid) is None


def test_forget_refuses_an_unknown_key_and_the_crawl_refuses_a_lost_hash_key(crawling):
    with pytest.raises(Refused, match="--patient"):
        forget_now(crawling, identity(0).patient.id)
    forget_now(crawling, identity(0).patient.id, whole_patient=True)
    with crawling.archive(daily(2)).running():
        with crawling.running():
            crawling.crawl(*WEEK)
        assert crawling.searchable() == uids(1)
        data_dir = crawling.node.settings.data_dir
        (data_dir.rename(data_dir.with_name("restored")) / "hash.key").unlink()
        crawling.configure(data_dir="restored")
        with crawling.running():
            assert "hash.key" in crawling.crawl(*WEEK)["problem"]


def test_crawling_and_forgetting_on_postgresql(crawling):
    with postgresql() as url:
        crawling.configure(database__url=url)
        with crawling.archive(daily(3)).running() as archive, crawling.running():
            crawling.crawl()
            forget_now(crawling, identity(1).accession)
            archive.hold(daily(2))
            assert (crawling.crawl(*WEEK)["hidden"], crawling.searchable()) == (1, uids(0))
        crawling.node.database.close()


class Halves(Spots):
    """Any two studies of a patient make a pair."""

    pairing_days = 180

    def join(self, outcome, partner):
        findings = (*outcome.findings, *partner.findings)
        return replace(outcome, findings=findings, cases=(replace(outcome.cases[0], findings=findings),))


def test_the_other_half_of_a_pair_stays_with_only_its_own_findings(crawling):
    crawling.node.analyses = {"nodule": Halves()}
    first, second = chest(1), chest(2, DAY - timedelta(1), identity(1).patient)

    def findings():
        return [len(crawling.record(identity(number).uid)["findings"]) for number in (1, 2)]

    with crawling.archive(first + second).running() as archive, crawling.running():
        crawling.crawl(*WEEK)
        assert len(crawling.searchable()) == 1 and sorted(findings()) == [1, 2]
        archive.hold(first)
        crawling.crawl(*WEEK)
        assert crawling.searchable() == uids(1) and findings() == [1, 1]
        archive.hold(first + second)
        crawling.crawl(*WEEK)
        assert len(crawling.searchable()) == 1 and findings() == [1, 2]
        forget_now(crawling, identity(1).accession)
    assert crawling.searchable() == uids(2) and len(crawling.record(identity(2).uid)["findings"]) == 1
    assert len(list((crawling.node.settings.data_dir / "cases").rglob("*.npz"))) == 1


def bench_with(tmp_path, count, **settings):
    bench = Bench(tmp_path, reports__send_to=None, archive__time_zone="UTC", **settings)
    bench.node.analyses = {"nodule": Spots()}
    for number in range(count):
        bench.analyze(chest(number))
    return bench


def test_training_is_queued_at_night_and_only_when_the_index_has_grown(tmp_path):
    bench = bench_with(
        tmp_path, 15, archive__train_from_cases=16, archive__start="00:00", archive__end="23:59"
    )

    def fitted_on():
        schedule.tick(bench.node)
        bench.wait()
        with bench.node.database.reading() as session:
            return [row.cases for row in models.history(session, "nodule", 1)]

    assert fitted_on() == []
    bench.analyze(chest(15))
    assert fitted_on() == [16]
    for number in range(16, 20):
        assert fitted_on() == [16]
        bench.analyze(chest(number))
    bench.time += 86_400 - bench.time % 86_400 - 30  # outside the window
    assert fitted_on() == [16]
    bench.time += 60
    assert fitted_on() == [20, 16]


class Upgraded(Spots):
    feature_version = 2

    def redescribe(self, case):
        return {"top": case.working_set["ct"].values.max().reshape(1, 1)}


def test_after_an_upgrade_cases_are_described_again_from_their_working_sets(tmp_path):
    bench = bench_with(tmp_path, 13)
    before = listed_for(bench, 0)
    max(
        (bench.node.settings.data_dir / "cases").rglob("*.npz"), key=lambda path: int(path.parent.name)
    ).unlink()
    bench.configure()
    bench.node.analyses = {"nodule": Upgraded()}
    assert before and not listed_for(bench, 0)
    schedule.tick(bench.node)
    bench.wait()
    assert listed_for(bench, 0) == before
    with bench.node.database.reading() as session:
        renewed = [row.id for row in searchable_cases(session, "nodule", 2)]
        assert len(renewed) == 12 and np.all(cases.descriptors(session, renewed)[1]["top"] == 100)
    schedule.tick(bench.node)
    assert not work.has_work(bench.node)  # the damaged one is not tried forever


def test_cases_that_cannot_be_described_again_are_fetched_again_under_their_keys(crawling):
    with crawling.archive(daily(2)).running(), crawling.running():
        crawling.crawl(*WEEK)
        keys = crawling.keys()
        crawling.node.analyses["nodule"].feature_version = 2
        background_jobs.queue_redescribing(crawling.node)
        until(lambda: crawling.status()["waiting"] == 2)
        assert not crawling.keys() and crawling.crawl(*WEEK)["fetched"] == 2
    assert crawling.keys() == keys and not crawling.reported()
