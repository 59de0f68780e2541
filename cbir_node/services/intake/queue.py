"""Putting work in the queue, and what becomes of work that fails or falls silent."""

import logging

from cbir_node.domain.reasons import Code, because
from cbir_node.domain.states import UNFINISHED, Event
from cbir_node.services.node import Node
from cbir_node.services.states import change_state
from cbir_node.store.database import Session
from cbir_node.store.files.spool import Source
from cbir_node.store.queries import jobs, studies
from cbir_node.store.tables.jobs import JobRow, Priority
from cbir_node.store.tables.studies import StudyRow

log = logging.getLogger(__name__)

ANALYZE = "analyze"
EARLY = "analyze early"
"""A job that examines a study during its quiet time. It becomes the study's analysis when that is over."""
MOST_ATTEMPTS = 3
_RETRY_S = 2


def queue_analysis(session: Session, study: StudyRow, priority: int, now: float) -> None:
    change_state(study, Event.QUEUED, now)
    if (early := jobs.find(session, EARLY, study.id)) and early.holder:
        early.kind, early.priority = ANALYZE, study.urgency or priority
        change_state(study, Event.WORKER_BEGAN, now)
        return
    if early:
        session.delete(early)
    jobs.enqueue(session, ANALYZE, study.id, study.urgency or priority, now)


def cancel_analysis(session: Session, study_id: int) -> None:
    for kind in (ANALYZE, EARLY):
        jobs.cancel(session, kind, study_id)


def analyze_again(session: Session, study: StudyRow, now: float) -> None:
    queue_analysis(session, study, Priority.SENT if study.source == Source.SENT else Priority.REQUESTED, now)


def hurry(session: Session, study: StudyRow, urgency: Priority) -> None:
    """Put a study ahead of the routine ones, whether it is queued already or still arriving."""
    study.urgency = min(study.urgency or 0, urgency)
    if job := jobs.find(session, ANALYZE, study.id):
        job.priority = study.urgency


def hurry_for_reader(node: Node, study: StudyRow) -> None:
    """Put a study first because its page is open, if it is not analyzed yet."""
    if study.state in UNFINISHED and study.urgency != Priority.URGENT:
        with node.database.writing() as session:
            if (fresh := studies.get(session, study.id)) and fresh.state in UNFINISHED:
                hurry(session, fresh, Priority.URGENT)


def put_back(session: Session, job: JobRow, now: float, problem: str | None) -> None:
    """Return a job to the queue. With a `problem` the attempt counts, and the last one fails the study."""
    if job.kind == EARLY:  # nothing is lost: the study is analyzed when its wait is over
        jobs.withhold(job)
        return
    job.attempts += bool(problem)
    is_last = job.attempts >= MOST_ATTEMPTS
    if is_last:
        session.delete(job)
    else:
        jobs.release(job, now + _RETRY_S * max(job.attempts, 1))
    if job.kind == ANALYZE and (study := studies.get(session, job.subject)):
        if is_last and problem:
            reason = because(Code.TRIED_TOO_OFTEN, problem=problem, attempts=MOST_ATTEMPTS)
            change_state(study, Event.GAVE_UP, now, reason)
        else:
            again = because(Code.WILL_BE_TRIED_AGAIN, problem=problem) if problem else None
            change_state(study, Event.WORKER_STOPPED, now, again)


def reclaim_silent(node: Node, watching_since: float) -> None:
    """Take back the jobs whose heartbeat has stopped.

    A job that fell silent before the watch began went down with the node, and is not to blame.
    """
    lease_s = node.settings.queue.lease_seconds
    with node.database.reading() as session:
        if not jobs.silent(session, node.now(), lease_s):
            return
    with node.database.writing() as session:
        for job in jobs.silent(session, node.now(), lease_s):
            log.warning("Job %s %d fell silent and is taken back.", job.kind, job.subject)
            is_to_blame = watching_since <= (job.heartbeat_at or 0) <= node.now()
            problem = "Its worker died, most likely for lack of memory or past queue.job_minutes."
            put_back(session, job, node.now(), problem if is_to_blame else None)
