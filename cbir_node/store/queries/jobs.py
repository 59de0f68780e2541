"""Jobs as rows with a lease. The broker only wakes workers; this table says what there is to do."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, exists, select

from cbir_node.store.database import Session
from cbir_node.store.tables.jobs import JobRow, Priority

LONGEST_WAIT_S = 10
"""No job is told to wait longer, so one that is due later than this was timed by a wrong clock."""


class LeaseLost(Exception):
    """Raised when a job belongs to another attempt or is gone, so this attempt must store nothing."""


@dataclass(frozen=True, slots=True)
class Lease:
    kind: str
    subject: int
    holder: str


def enqueue(session: Session, kind: str, subject: int, priority: int, now: float) -> None:
    """Start the job afresh. An attempt that is running loses its lease."""
    job = find(session, kind, subject) or JobRow(kind=kind, subject=subject)
    job.priority, job.attempts = priority, 0
    release(job, now)
    session.add(job)


def find(session: Session, kind: str, subject: int) -> JobRow | None:
    return session.scalar(select(JobRow).where(JobRow.kind == kind, JobRow.subject == subject))


def cancel(session: Session, kind: str, subject: int) -> None:
    if job := find(session, kind, subject):
        session.delete(job)


def claim(
    session: Session,
    now: float,
    kind: str | None = None,
    subjects: Collection[int] = (),
    up_to: int = Priority.ARCHIVE,
) -> Lease | None:
    """Take a lease on the most urgent job that is due, or the most urgent of one kind's given subjects."""
    query = select(JobRow).where(_is_due(now, up_to)).order_by(JobRow.priority, JobRow.id).limit(1)
    job = session.scalar(query.where(JobRow.kind == kind, JobRow.subject.in_(subjects)) if kind else query)
    if job is None:
        return None
    job.holder, job.heartbeat_at = secrets.token_hex(8), now
    return Lease(job.kind, job.subject, job.holder)


def held(session: Session, lease: Lease) -> JobRow:
    job = session.scalar(select(JobRow).where(JobRow.holder == lease.holder))
    if job is None:
        raise LeaseLost
    return job


def release(job: JobRow, due_at: float) -> None:
    job.holder, job.heartbeat_at, job.due_at = None, None, due_at


def withhold(job: JobRow) -> None:
    """Keep the row, so that the job is not queued again, but let no worker take it."""
    job.holder, job.heartbeat_at = "", None


def silent(session: Session, now: float, lease_s: float) -> Sequence[JobRow]:
    """List the running jobs without a recent heartbeat. One from the future is not recent either."""
    is_recent = JobRow.heartbeat_at.between(now - lease_s, now + lease_s)
    return session.scalars(select(JobRow).where(JobRow.holder > "", ~is_recent)).all()


def any_due(session: Session, now: float, up_to: int = Priority.ARCHIVE) -> bool:
    """Tell whether a job is due, of this priority or a more urgent one."""
    return bool(session.scalar(select(exists().where(_is_due(now, up_to)))))


def _is_due(now: float, up_to: int) -> ColumnElement[bool]:
    is_time = (JobRow.due_at <= now) | (JobRow.due_at > now + LONGEST_WAIT_S)
    return JobRow.holder.is_(None) & is_time & (JobRow.priority <= up_to)
