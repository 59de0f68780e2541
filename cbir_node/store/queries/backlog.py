"""How much is waiting, and for how long."""

from sqlalchemy import exists, func, select

from cbir_node.domain.states import Delivery
from cbir_node.store.database import Session
from cbir_node.store.queries.outbox import UNDELIVERED
from cbir_node.store.tables.jobs import JobRow
from cbir_node.store.tables.reports import ReportObjectRow, ReportRow


def waiting_jobs(session: Session, priority_below: int) -> tuple[int, float | None]:
    """Count the jobs that no worker holds, and tell when the oldest of them fell due."""
    query = select(func.count(), func.min(JobRow.due_at))
    count, oldest = session.execute(
        query.where(JobRow.holder.is_(None), JobRow.priority < priority_below)
    ).one()
    return count, oldest


def any_running(session: Session, priority_below: int) -> bool:
    is_running = JobRow.holder.is_not(None) & (JobRow.priority < priority_below)
    return bool(session.scalar(select(exists().where(is_running))))


def waiting_reports(session: Session) -> tuple[int, float | None]:
    """Count the objects in the outbox, and tell when the oldest was made."""
    query = select(func.count(), func.min(ReportRow.created_at)).select_from(ReportObjectRow).join(ReportRow)
    count, oldest = session.execute(query.where(ReportObjectRow.delivery == Delivery.WAITING)).one()
    return count, oldest


def refused_reports(session: Session) -> int:
    """Count the objects that the PACS has refused and still lacks."""
    is_refused = ReportObjectRow.delivery.in_(UNDELIVERED) & (ReportObjectRow.refusals > 0)
    return session.scalar(select(func.count()).where(is_refused)) or 0
