"""A study is examined during its quiet time, and nothing of that shows before the time is over."""

import threading
import time
from contextlib import nullcontext
from functools import partial

import pytest

from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.imaging.cores import in_parallel
from cbir_node.services.archive.confirming import Confirmer
from cbir_node.services.intake import cataloging, quiet_time
from cbir_node.services.intake.queue import EARLY, reclaim_silent
from cbir_node.services.learning import background_jobs
from cbir_node.services.pipeline import analyze, early
from cbir_node.services.runtime import work
from cbir_node.store.queries import jobs, studies
from cbir_node.store.tables.jobs import Priority
from testkit.programs import PATIENCE_S, until
from testkit.spots import series
from tests.archive.archives import StandIn

STUDY = SyntheticStudy.numbered(1)
IMAGES = series(STUDY, slices=7)


@pytest.fixture
def examined(monkeypatch):
    """The number of instances in each examination."""
    counts, examine = [], analyze.examine

    def counting(study, instances, *rest):
        counts.append(len(instances))
        return examine(study, instances, *rest)

    monkeypatch.setattr(analyze, "examine", counting)
    return counts


def wait(bench, seconds):
    bench.wait(seconds)
    quiet_time.queue_early(bench.node, quiet_time.quiet_studies(bench.node))
    bench.wait()


def end_the_wait(bench):
    bench.wait(20)
    until(lambda: all(thread.name != "early result" for thread in threading.enumerate()))
    bench.wait(5)
    return bench.record(STUDY.uid)


def test_the_early_result_is_filed_and_reported_only_when_the_time_is_over(quick, examined, database_url):
    quick.configure(database__url=database_url)
    quick.receive(IMAGES)
    wait(quick, 4)
    assert not examined
    before = quick.record(STUDY.uid)
    wait(quick, 2)
    wait(quick, 13)
    assert examined == [7] and quick.record(STUDY.uid) == before
    assert not quick.reports(STUDY.uid) and not quick.node.working_sets.names(1)
    assert end_the_wait(quick)["state"] == "analyzed"
    assert examined == [7] and len(quick.reports(STUDY.uid)) == 1


def test_more_images_drop_the_early_result(quick, examined):
    quick.receive(IMAGES[:5])
    wait(quick, 6)
    quick.receive(IMAGES[5:])
    wait(quick, 6)
    (finding,) = end_the_wait(quick)["findings"]
    assert examined == [5, 7] and finding["volume_ml"] == 7 and len(quick.reports(STUDY.uid)) == 1


def test_an_age_that_was_corrected_meanwhile_drops_it_too(quick, examined):
    quick.receive(IMAGES)
    wait(quick, 6)
    with quick.node.database.writing() as session:
        studies.require(session, 1).age_years = 99
    assert end_the_wait(quick)["state"] == "analyzed" and examined == [7, 7]


@pytest.mark.parametrize("end", ["error", "crash", "stop"])
def test_an_early_job_that_ends_badly_is_not_repeated_and_costs_nothing(quick, monkeypatch, end):
    quick.configure(listener__quiet_seconds=60)
    quick.receive(IMAGES)
    quick.time += 16
    quiet_time.queue_early(quick.node, quiet_time.quiet_studies(quick.node))
    lease = work.claim(quick.node)
    assert lease.kind == EARLY
    with monkeypatch.context() as patch:
        if end == "error":
            patch.setattr(analyze, "examine", lambda *_: 1 / 0)
        if end == "crash":
            quick.time += 31
            reclaim_silent(quick.node, 0)
        else:
            work.run(quick.node, lease)
            work.drop_early_results(quick.node)
    assert not quiet_time.queue_early(quick.node, quiet_time.quiet_studies(quick.node))
    assert not work.has_work(quick.node) and quick.record(STUDY.uid)["state"] == "receiving"
    quick.time += 60
    assert end_the_wait(quick)["state"] == "analyzed"


def test_a_worker_that_holds_a_result_takes_other_work(quick):
    other = SyntheticStudy.numbered(2)
    quick.receive(series(other))
    quick.time += 10
    quick.receive(IMAGES)
    quick.time += 10
    cataloging.queue_settled(quick.node)
    quiet_time.queue_early(quick.node, quiet_time.quiet_studies(quick.node))
    first, second = work.claim(quick.node), work.claim(quick.node)
    for lease in (second, first):
        work.run(quick.node, lease)
    assert second.kind == EARLY and quick.record(other.uid)["state"] == "analyzed"
    assert end_the_wait(quick)["state"] == "analyzed"


def test_a_result_that_waits_lends_no_cores_to_other_work(quick, monkeypatch):
    is_waiting, pause_s = threading.Event(), early._pause_s
    monkeypatch.setattr(early, "_pause_s", lambda *arguments: is_waiting.set() or pause_s(*arguments))
    monkeypatch.setattr(work, "available_cores", lambda: 4)
    quick.receive(IMAGES)
    wait(quick, 6)
    assert is_waiting.wait(PATIENCE_S)
    assert set(in_parallel(lambda _: time.sleep(0.01) or threading.get_ident(), range(8))) == {
        threading.get_ident()
    }
    assert end_the_wait(quick)["state"] == "analyzed"


def test_a_sent_study_does_not_wait_for_training(quick, monkeypatch):
    def train(node, lease):
        quick.receive(IMAGES)
        quick.time += 20
        cataloging.queue_settled(node)
        quick.time += 1
        until(partial(quick.reports, STUDY.uid))
        trained.set()

    trained = threading.Event()
    monkeypatch.setitem(work._HANDLERS, background_jobs.TRAIN, train)
    with quick.node.database.writing() as session:
        jobs.enqueue(session, background_jobs.TRAIN, 1, Priority.ARCHIVE, quick.time)
    work.run(quick.node, work.claim(quick.node))
    assert trained.wait(PATIENCE_S)


@pytest.mark.parametrize(
    ("held", "is_whole"),
    [
        (IMAGES, True),
        (IMAGES[:5], False),
        (series(STUDY, slices=9), False),
        (None, False),
        ([*IMAGES, *series(STUDY, number=2)], False),
    ],
)
def test_the_wait_ends_when_the_archive_holds_just_what_has_come(quick, held, is_whole):
    quick.configure(archive__peer="pacs")
    confirmer = Confirmer(quick.node)
    quick.receive(IMAGES)
    with StandIn(quick.pacs_port, quick.port, held).running() if held else nullcontext():
        for seconds, expected in ((1, False), (2, is_whole)):
            quick.time += seconds
            confirmer.ask()
            assert cataloging.queue_settled(quick.node) == expected
