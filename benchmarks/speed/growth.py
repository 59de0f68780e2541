"""The CPU time of the history's and the administrator's services, on an input and on ten times as much.

Each row's input grows, and the index grows with it. The images are tiny and the analysis a stand-in, so that
the node's own work is all that is timed.
"""

import gc
import logging
import time
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from pathlib import Path

from benchmarks.speed.measuring import figure, heading, row
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.domain.kinds import Decision
from cbir_node.domain.patient import Patient
from cbir_node.services.access import audit
from cbir_node.services.admin import exporting, forget, overview, settling
from cbir_node.services.history import importing, labelling, reading, removal, review
from cbir_node.services.intake.retention import purge_expired
from cbir_node.services.learning.labels import import_labels
from cbir_node.store.queries import cases, studies
from testkit.large_history import add_entries
from testkit.large_index import add_copies
from testkit.sites import QuickBench
from testkit.spots import series
from testkit.studies import altered
from testkit.written_reports import oru

_SMALL = 100
_ACTOR = audit.Actor("benchmark", "")
_STUDY = SyntheticStudy.numbered(1)

Steps = Iterator[tuple[str, Callable[[], object]]]


def growth(folder: Path, _repeats: int) -> Iterator[str]:
    logging.getLogger("cbir_node").setLevel(logging.ERROR)
    _, small, large = (
        _cpu_ms(folder / str(size), size) for size in (10, _SMALL, 10 * _SMALL)
    )  # the first warms up
    yield heading("CPU ms", f"n = {_SMALL}", f"n = {10 * _SMALL:,}", "times as much")
    for name in small:
        yield row(name, figure(small[name]), figure(large[name]), f"{large[name] / small[name]:.1f}")


def _cpu_ms(folder: Path, size: int) -> dict[str, float]:
    bench = QuickBench(folder)
    bench.analyze(series(_STUDY))
    accessions, times = add_copies(bench.node, "nodule", size, is_whole=False), {}
    for steps in (_outcomes(bench, accessions), _one_patient(bench, size), _images(bench, size)):
        for name, work in steps:
            gc.collect()  # a full collection takes longer than some steps, and would fall into any of them
            began = time.process_time()
            work()
            times[name] = 1000 * (time.process_time() - began)
    return times


def _outcomes(bench: QuickBench, accessions: list[str]) -> Steps:
    node = bench.node
    with node.database.reading() as session:
        known = [found for (found,) in studies.by_accessions(session, accessions).values()]
    yield "looking for the labels of n new cases", lambda: _until_done(labelling.catch_up, bench)
    rows = "".join(f"{one.patient_id},{one.day + timedelta(9)},8140/3,C34.1\n" for one in known)
    yield (
        "`outcomes import` of n coded rows",
        _importing(bench, f"patient_id,date,histology,site\n{rows}".encode()),
    )
    said = oru(Patient("#1"), "Right upper lobe, wedge resection: hamartoma.", order="S#1", day="20000101")
    messages = b"".join(
        said.replace(b"#1", one.patient_id.encode()).replace(b"20000101", f"{one.day:%Y%m%d}".encode())
        for one in known
    )
    yield "`outcomes import` of n HL7 messages", _importing(bench, messages)
    yield "the same file again", _importing(bench, messages)
    yield "the next proposal to review, of about n", lambda: review.next_proposal(node, _ACTOR, 0)
    labels = bench.folder / "labels.csv"
    labels.write_text("accession,label\n" + "".join(f"{one},benign\n" for one in accessions))
    yield "`labels import` of n rows", lambda: import_labels(node, labels)
    yield "`audit`, of about 2 n entries", lambda: list(audit.export(node, _ACTOR, None, None))
    add_entries(node, 5 * len(known))
    bench.time += 40 * 86_400
    yield "the retention of 7 n entries", lambda: _until_done(removal.drop_unknown, bench)


def _one_patient(bench: QuickBench, size: int) -> Steps:
    node, patient = bench.node, _STUDY.patient
    days = ((_STUDY.day or date.min) + timedelta(number % 150) for number in range(size))
    rows = "".join(f"{patient.id},{day},8140/3,C34.1,{number}\n" for number, day in enumerate(days))
    header = "patient_id,date,histology,site,record_id\n"
    yield "`outcomes import` of n rows of one patient", _importing(bench, (header + rows).encode())
    with node.database.reading() as session:
        (case,) = cases.standing_for(session, studies.by_uid(session, _STUDY.uid).id)
    yield "reading that history", lambda: reading.history_of(node, _ACTOR, case.key)[1].highlights
    yield "`forget` of that patient", lambda: forget.forget(node, forget.find_target(node, patient.id), "")


def _images(bench: QuickBench, size: int) -> Steps:
    node, study = bench.node, SyntheticStudy.numbered(2)
    images = series(study, slices=size // 2)
    bench.analyze(images)
    yield "`export` of n/2 images", lambda: exporting.export(node, study.uid, bench.folder / "export")
    strangers = altered(images, PatientID="other", PatientName="Roe^Ann")
    yield "setting n/2 images aside as a conflict", lambda: bench.receive(strangers)
    yield (
        "`conflicts` and `/admin`",
        lambda: (settling.open_conflicts(node), overview.operation(node, _ACTOR)),
    )
    (conflict,) = settling.open_conflicts(node)
    yield (
        "`settle`, which moves that study",
        lambda: settling.settle(node, _ACTOR, conflict["id"], Decision.MOVE),
    )
    bench.configure(reports__send_to=None)
    bench.wait(1000)
    yield "the retention of its images", lambda: _require(purge_expired(bench.node, before=bench.time))


def _importing(bench: QuickBench, content: bytes) -> Callable[[], object]:
    path = bench.folder / "outcomes"
    path.write_bytes(content)
    return lambda: _require(not importing.import_outcomes(bench.node, _ACTOR, path).problems)


def _until_done(chore: Callable[..., bool], bench: QuickBench) -> None:
    while chore(bench.node):
        pass


def _require(is_done: object) -> None:
    assert is_done
