"""Counts and lists the jobs and reports that are waiting."""

from collections.abc import Sequence

from sqlalchemy import exists, func, select
from sqlalchemy.orm import aliased

from cbir_node.domain.states import UNFINISHED, Delivery, State
from cbir_node.store.database import Session
from cbir_node.store.files.spool import Source
from cbir_node.store.queries.outbox import UNDELIVERED
from cbir_node.store.tables.jobs import JobRow
from cbir_node.store.tables.reports import ReportObjectRow, ReportRow
from cbir_node.store.tables.studies import StudyRow

_Later = aliased(ReportRow)
_IS_REPLACED = exists().where(_Later.study_id == ReportRow.study_id, _Later.revision > ReportRow.revision)
_IS_KEPT = ReportRow.id.in_(
    select(ReportObjectRow.report_id).where(ReportObjectRow.delivery == Delivery.KEPT)
)
_WITH_KEPT_REPORT = (
    select(ReportRow.study_id)
    .join(StudyRow, StudyRow.id == ReportRow.study_id)
    .where(_IS_KEPT, StudyRow.source == Source.SENT, ~_IS_REPLACED)
)


def waiting_jobs(session: Session, priority_below: int) -> tuple[int, float | None]:
    """Count the jobs that no worker holds, and tell when the oldest of them fell due."""
    query = select(func.count(), func.min(JobRow.due_at))
    count, oldest = session.execute(
        query.where(JobRow.holder.is_(None), JobRow.priority < priority_below)
    ).one()
    return count, oldest


def any_report_coming(session: Session, until: float) -> bool:
    """Tell whether a sent study is queued or being analyzed, or its wait for images is over by then."""
    is_ready = (StudyRow.state != State.RECEIVING) | (StudyRow.settles_at <= until)
    is_coming = StudyRow.state.in_(UNFINISHED) & (StudyRow.source == Source.SENT) & is_ready
    return bool(session.scalar(select(exists().where(is_coming))))


def waiting_reports(session: Session) -> tuple[int, float | None]:
    """Count the objects in the outbox, and tell when the oldest was made."""
    query = select(func.count(), func.min(ReportRow.created_at)).select_from(ReportObjectRow).join(ReportRow)
    count, oldest = session.execute(query.where(ReportObjectRow.delivery == Delivery.WAITING)).one()
    return count, oldest


def refused_reports(session: Session) -> int:
    """Count the objects that the PACS has refused and still lacks."""
    is_refused = ReportObjectRow.delivery.in_(UNDELIVERED) & (ReportObjectRow.refusals > 0)
    return session.scalar(select(func.count()).where(is_refused)) or 0


def jobs(session: Session, kind: str, most: int) -> tuple[int, Sequence[tuple[JobRow, StudyRow]]]:
    """Count the jobs of one kind, and list the first of them in the order in which they are worked on."""
    query = select(JobRow, StudyRow).join(StudyRow, StudyRow.id == JobRow.subject).where(JobRow.kind == kind)
    query = query.order_by(JobRow.holder.is_(None), JobRow.priority, JobRow.id).limit(most)
    count = session.scalar(select(func.count()).where(JobRow.kind == kind))
    return count or 0, session.execute(query).all()


def undelivered(session: Session, most: int) -> tuple[int, Sequence[tuple[ReportObjectRow, StudyRow]]]:
    """Count the report objects that are waiting or were refused, and list the newest of them."""
    is_undelivered = ReportObjectRow.delivery.in_(UNDELIVERED)
    query = select(ReportObjectRow, StudyRow).join(ReportObjectRow.report)
    query = query.join(StudyRow, StudyRow.id == ReportRow.study_id).where(is_undelivered)
    count = session.scalar(select(func.count()).where(is_undelivered))
    return count or 0, session.execute(query.order_by(ReportObjectRow.id.desc()).limit(most)).all()


def with_kept_report(session: Session) -> Sequence[int]:
    """List the ids of the sent studies whose current report was made while no peer was set to receive it."""
    return session.scalars(_WITH_KEPT_REPORT.order_by(ReportRow.study_id)).all()


def count_kept_reports(session: Session) -> int:
    return session.scalar(select(func.count()).select_from(_WITH_KEPT_REPORT.subquery())) or 0
