"""Jobs that keep the index fit: training when it has grown, and new descriptors after an upgrade."""

import logging
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace

from cbir_node.analyses.contract import Analysis, Appraises, Redescribes
from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.domain.case import Case
from cbir_node.errors import NotEligible
from cbir_node.services.learning.training import train
from cbir_node.services.node import Node
from cbir_node.services.search.index import embed_case
from cbir_node.services.search.similar_cases import load_case
from cbir_node.store.database import Session
from cbir_node.store.files.spool import Source
from cbir_node.store.queries import archive_studies, cases, counters, jobs, models, outdated_cases
from cbir_node.store.queries.jobs import Lease
from cbir_node.store.tables.archive import Step
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.jobs import Priority

log = logging.getLogger(__name__)

TRAIN, REDESCRIBE = "train", "redescribe"
_BATCH = 10
"""A worker then looks for more urgent work, so a sent study waits no longer than for an analysis."""


def queue_training(node: Node) -> None:
    settings = node.settings.archive
    with node.database.writing() as session:
        for name, count in cases.count_searchable(session).items():
            analysis = node.analyses[name]
            live = models.live(session, name, analysis.feature_version)
            # The last attempt counts too, or a model that was turned down would be fitted again every night.
            last = max(counters.value(session, _bookmark(TRAIN, analysis)), live.cases if live else 0)
            is_due = count >= max(settings.train_from_cases, last * (1 + settings.train_after_growth))
            if is_due and not any(jobs.find(session, kind, _subject(name)) for kind in (TRAIN, REDESCRIBE)):
                counters.set_to(session, _bookmark(TRAIN, analysis), count)
                jobs.enqueue(session, TRAIN, _subject(name), Priority.ARCHIVE, node.now())


def run_training(node: Node, lease: Lease) -> None:
    if analysis := _analysis(node, lease):
        result = train(node, analysis.name)
        log.info("Training %s on %d cases: %s", analysis.name, result.cases, result.verdict)
    with node.database.writing() as session:
        session.delete(jobs.held(session, lease))


def queue_redescribing(node: Node) -> None:
    for analysis in node.analyses.values():
        with node.database.reading() as session:
            is_due = outdated_cases.any_after(session, _outdated(analysis), _last_done(session, analysis))
        if is_due:
            with node.database.writing() as session:
                if not jobs.find(session, REDESCRIBE, _subject(analysis.name)):
                    jobs.enqueue(session, REDESCRIBE, _subject(analysis.name), Priority.INDEXED, node.now())


def run_redescribing(node: Node, lease: Lease) -> None:
    rows: Sequence[CaseRow] = []
    if analysis := _analysis(node, lease):
        with node.database.reading() as session:
            after = _last_done(session, analysis)
            rows = outdated_cases.next_after(session, _outdated(analysis), after, _BATCH)
        for row in rows:
            _redescribe(node, lease, analysis, row)
    with node.database.writing() as session:
        job = jobs.held(session, lease)
        if analysis and rows:
            counters.set_to(session, _bookmark(REDESCRIBE, analysis), rows[-1].id)
            jobs.release(job, node.now())
        else:
            session.delete(job)


def _redescribe(node: Node, lease: Lease, analysis: Analysis, row: CaseRow) -> None:
    case = _described(node, analysis, row)
    if case is None:
        _leave_to_the_crawl(node, row)
        return
    model = node.index.model(analysis.name)
    embedding = embed_case(analysis, model, case.descriptors, case.findings)
    with node.database.writing() as session:
        jobs.held(session, lease)
        outdated_cases.renew(session, row, analysis.feature_version, case, model.version, embedding)


def _described(node: Node, analysis: Analysis, row: CaseRow) -> Case | None:
    try:
        if isinstance(analysis, Appraises):
            model = node.index.model(analysis.name)
            return analysis.completed(model, load_case(node, row), row.study.age_years, row.study.sex.upper())
        if isinstance(analysis, Redescribes):
            case = load_case(node, row)
            return replace(case, descriptors=analysis.redescribe(case))
    except (NotEligible, OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        log.warning("A case of study %d was not described again (%s).", row.study_id, type(error).__name__)
    return None


def _leave_to_the_crawl(node: Node, row: CaseRow) -> None:
    """Have the crawl fetch a case's study again.

    A study that the PACS sent is left alone, since it would get a revised report long after it was read.
    """
    with node.database.writing() as session:
        sighting = archive_studies.by_uid(session, row.study.uid)
        if sighting and sighting.step == Step.DONE and row.study.source != Source.SENT and not row.is_hidden:
            sighting.reopen(node.now())
            sighting.is_forced = True


def _outdated(analysis: Analysis) -> outdated_cases.Outdated:
    if isinstance(analysis, Appraises):
        return outdated_cases.of_older_detector(analysis.name, DECLARATIONS[analysis.name].detector_version)
    return outdated_cases.of_older_features(analysis.name, analysis.feature_version)


def _last_done(session: Session, analysis: Analysis) -> int:
    """Read the id of the last case that the job has dealt with."""
    return counters.value(session, _bookmark(REDESCRIBE, analysis))


def _bookmark(kind: str, analysis: Analysis) -> str:
    return f"{kind} {analysis.name} {analysis.feature_version}"


def _subject(name: str) -> int:
    """Turn a name into a job's subject, which must be a number."""
    return zlib.crc32(name.encode()) >> 1


def _analysis(node: Node, lease: Lease) -> Analysis | None:
    return next((one for name, one in node.analyses.items() if _subject(name) == lease.subject), None)
