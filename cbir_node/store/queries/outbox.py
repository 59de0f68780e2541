"""Reports, and which of their objects still have to reach the PACS."""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import bindparam, exists, select, update
from sqlalchemy.orm import aliased

from cbir_node.deflating import inflate
from cbir_node.domain.states import UNFINISHED, Delivery, State
from cbir_node.store.database import Session
from cbir_node.store.tables.reports import ReportObjectRow, ReportRow
from cbir_node.store.tables.studies import ConflictRow, StudyRow

UNDELIVERED = (Delivery.WAITING, Delivery.REFUSED)
MOST_REFUSALS = 34
"""With the waits between them, about a day."""

_Earlier, _EarlierObject = aliased(ReportRow), aliased(ReportObjectRow)
_IS_OFFERED = ReportObjectRow.delivery.in_(UNDELIVERED) & (ReportObjectRow.refusals < MOST_REFUSALS)
_IS_DUE = (ReportObjectRow.due_at <= bindparam("now")) | (
    ReportObjectRow.due_at - ReportObjectRow.wait_s - 1 > bindparam("now")
)
_WOULD_OVERTAKE = exists().where(
    _Earlier.study_id == ReportRow.study_id,
    _Earlier.revision < ReportRow.revision,
    _EarlierObject.report_id == _Earlier.id,
    _EarlierObject.delivery.in_(UNDELIVERED),
)
_IS_HELD = exists().where(
    ConflictRow.study_id == ReportRow.study_id, ConflictRow.is_open, ConflictRow.is_same_scan
)
_SENDABLE = select(ReportObjectRow).join(ReportRow).where(_IS_OFFERED, ~_WOULD_OVERTAKE, ~_IS_HELD)
_DUE = _SENDABLE.where(_IS_DUE).order_by(ReportObjectRow.refusals, ReportObjectRow.id)


def reports(session: Session, study_id: int) -> Sequence[ReportRow]:
    """List a study's revisions, the current one first."""
    query = select(ReportRow).where(ReportRow.study_id == study_id).order_by(ReportRow.revision.desc())
    return session.scalars(query).all()


def current_reports(session: Session, study_ids: Collection[int]) -> dict[int, ReportRow]:
    query = select(ReportRow).where(ReportRow.study_id.in_(study_ids)).order_by(ReportRow.revision)
    return {report.study_id: report for report in session.scalars(query)}


def content(row: ReportObjectRow) -> bytes:
    return inflate(row.deflated)


def due(session: Session, now: float, most: int) -> Sequence[ReportObjectRow]:
    """List what may be sent now: the oldest first, but what has been refused before behind the rest."""
    return session.scalars(_DUE.limit(most), {"now": now}).all()


def is_sendable(session: Session, object_id: int) -> bool:
    return session.scalar(_SENDABLE.where(ReportObjectRow.id == object_id)) is not None


def waiting(session: Session) -> Sequence[ReportObjectRow]:
    return session.scalars(select(ReportObjectRow).where(ReportObjectRow.delivery == Delivery.WAITING)).all()


def put_off(session: Session, now: float, wait_s: float) -> None:
    """Make everything that is due wait so long."""
    query = update(ReportObjectRow).where(_IS_OFFERED, _IS_DUE).values(due_at=now + wait_s, wait_s=wait_s)
    session.execute(query, {"now": now}, execution_options={"synchronize_session": False})


def supersede(rows: Iterable[ReportObjectRow], deliveries: Collection[Delivery]) -> None:
    """Keep those of these objects that are in one of these states from ever being sent."""
    for row in rows:
        if row.delivery in deliveries:
            row.delivery, row.problem = Delivery.SUPERSEDED, None


def with_refused_objects(session: Session) -> Sequence[StudyRow]:
    owners = (
        select(ReportRow.study_id).join(ReportObjectRow).where(ReportObjectRow.delivery == Delivery.REFUSED)
    )
    return session.scalars(select(StudyRow).where(StudyRow.id.in_(owners))).all()


def owing_a_revision(session: Session) -> Sequence[StudyRow]:
    """List the studies at rest whose report is outdated."""
    owners = select(ReportRow.study_id).where(ReportRow.is_outdated)
    is_at_rest = StudyRow.state.not_in((*UNFINISHED, State.FAILED))
    return session.scalars(select(StudyRow).where(StudyRow.id.in_(owners), is_at_rest)).all()


def get(session: Session, object_id: int) -> ReportObjectRow | None:
    return session.get(ReportObjectRow, object_id)
