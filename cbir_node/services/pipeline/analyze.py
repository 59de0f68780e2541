"""The job that turns a settled study into cases and, if the PACS sent it, a report."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.dicom.files.instances import read_instance
from cbir_node.domain.corrections import Corrections
from cbir_node.domain.reasons import Code, Reason, because
from cbir_node.domain.states import Event
from cbir_node.imaging.cores import in_parallel
from cbir_node.services.intake.retention import purge_expired
from cbir_node.services.node import Node
from cbir_node.services.pipeline.examine import Examination, examine
from cbir_node.services.pipeline.filing import file_results
from cbir_node.services.pipeline.following import follow
from cbir_node.services.pipeline.pairing import pair_up
from cbir_node.services.pipeline.reporting import Draft, draft_reissue, draft_report, file_report
from cbir_node.services.states import change_state, come_to_rest
from cbir_node.store.database import Session
from cbir_node.store.files.spool import Record, Source
from cbir_node.store.queries import corrections, jobs, outbox, studies
from cbir_node.store.queries.jobs import Lease
from cbir_node.store.tables.jobs import Priority
from cbir_node.store.tables.results import ResultRow
from cbir_node.store.tables.studies import InstanceRow, StudyRow

log = logging.getLogger(__name__)

MOST_INSTANCES = 30_000


@dataclass(frozen=True, slots=True, eq=False)
class Material:
    """What the catalog holds of a study for its analysis."""

    study: StudyRow
    rows: Sequence[InstanceRow]
    corrections: Corrections
    is_whole: bool
    """False where the DICOM was deleted, and has not all come again."""

    @classmethod
    def of(cls, session: Session, study_id: int) -> "Material":
        study = studies.require(session, study_id)
        rows = [row for row in studies.instances(session, study.id) if not row.set_aside]
        arrived = Counter(row.series_uid for row in rows)
        is_whole = study.is_retained and all(arrived[uid] >= n for uid, n in study.purged_series.items())
        return cls(study, rows, corrections.in_force(session, study.id), is_whole)

    def flaw(self, node: Node) -> Reason | None:
        return _excess(self.rows) or _damage(node, self.rows)

    def examined(self, node: Node) -> Examination:
        instances = [read_instance(row.record(node.spool).extent) for row in self.rows]
        return examine(self.study, instances, node.analyses, self.corrections, node.index.model)


def analyze_study(node: Node, lease: Lease) -> None:
    """Analyze a study, file its results and write its report. Each step can be repeated without harm."""
    with node.database.reading() as session:
        jobs.held(session, lease)
        material = Material.of(session, lease.subject)
    if not material.is_whole:
        remark = Code.ONLY_A_FRAGMENT_CAME if material.rows else None
        _finish(node, lease, draft_reissue(node, material.study), remark)
    elif flaw := material.flaw(node):
        with node.database.writing() as session:
            session.delete(jobs.held(session, lease))
            change_state(studies.require(session, lease.subject), Event.GAVE_UP, node.now(), flaw)
    else:
        conclude(node, lease, material.study, material.examined(node))


def conclude(node: Node, lease: Lease, study: StudyRow, examination: Examination) -> None:
    """File an examination, compare it with the patient's other studies, report it, and end the job."""
    with node.database.reading() as session:
        job = jobs.held(session, lease)
        is_owed = any(report.is_outdated for report in outbox.reports(session, study.id))
    examination = file_results(node, lease, examination)
    examination = pair_up(node, lease, study, examination)
    follow(node, study.id)
    # A report that was read long ago is not revised because the crawl tried a newer detector on its study.
    is_refresh = job.priority == Priority.ARCHIVE and any(map(_is_outdated, study.results))
    # Nor does the crawl report on the marks that were made when the study was read.
    is_only_marked = all(DECLARATIONS[name].drawn_on for name in examination.results)
    is_unasked = job.priority == Priority.ARCHIVE and (bool(study.results) or is_only_marked)
    reports = study.source == Source.SENT and (is_owed or not is_unasked)
    _finish(node, lease, draft_report(node, study, examination) if reports else None)
    if study.source == Source.CRAWLED or is_refresh:  # the archive still has it
        purge_expired(node, before=node.now(), study_id=study.id)


def _is_outdated(result: ResultRow) -> bool:
    declared = DECLARATIONS.get(result.analysis)
    return declared is not None and result.detector_version < declared.detector_version


def _excess(rows: Sequence[InstanceRow]) -> Reason | None:
    if len(rows) > MOST_INSTANCES:
        return because(Code.TOO_MANY_INSTANCES, count=len(rows), limit=MOST_INSTANCES)
    return None


def _damage(node: Node, rows: Sequence[InstanceRow]) -> Reason | None:
    damaged = in_parallel(Record.is_intact, [row.record(node.spool) for row in rows]).count(False)
    return because(Code.DAMAGED_ON_DISK, count=damaged) if damaged else None


def _finish(node: Node, lease: Lease, draft: Draft | None, remark: Code | None = None) -> None:
    with node.database.writing() as session:
        session.delete(jobs.held(session, lease))
        study = studies.require(session, lease.subject)
        if draft:
            file_report(node, session, study.id, draft)
        study.urgency = None
        come_to_rest(session, study, Event.ANALYSIS_ENDED, node.now(), remark)
    log.info("Study %d is %s, with %d findings.", study.id, study.state, len(study.findings))
