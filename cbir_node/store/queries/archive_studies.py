"""The studies that were seen in the archive, and how far each has come."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from sqlalchemy import ColumnElement, func, or_, select, update

from cbir_node.domain.states import UNFINISHED, State
from cbir_node.store.database import Session
from cbir_node.store.files.spool import Source
from cbir_node.store.tables.archive import OPEN, CrawlRow, SightingRow, Step
from cbir_node.store.tables.jobs import Priority
from cbir_node.store.tables.results import ResultRow
from cbir_node.store.tables.studies import InstanceRow, SpoolFileRow, StudyRow

_IS_CATALOGUED = StudyRow.uid == SightingRow.uid


def get(session: Session, sighting_id: int) -> SightingRow | None:
    return session.get(SightingRow, sighting_id)


def by_uid(session: Session, uid: str) -> SightingRow | None:
    return session.scalar(select(SightingRow).where(SightingRow.uid == uid))


def by_uids(session: Session, uids: Collection[str]) -> dict[str, SightingRow]:
    return {row.uid: row for row in session.scalars(select(SightingRow).where(SightingRow.uid.in_(uids)))}


def was_fetched(session: Session, uid: str) -> bool:
    row = by_uid(session, uid)
    return bool(row and row.usable_series and row.step in (Step.ANALYZING, Step.DONE))


def awaited_among(session: Session, patient_hashes: Collection[str]) -> set[str]:
    """Find those of these patients of whom the crawl has seen a study that it has yet to fetch."""
    query = select(SightingRow.patient_hash, SightingRow.step).where(
        SightingRow.patient_hash.in_(patient_hashes)
    )
    return {patient_hash for patient_hash, step in session.execute(query) if step in OPEN}


def is_forced(session: Session, uid: str) -> bool:
    row = by_uid(session, uid)
    return bool(row and row.is_forced)


def of_patient(session: Session, patient_hash: str) -> Sequence[SightingRow]:
    return session.scalars(select(SightingRow).where(SightingRow.patient_hash == patient_hash)).all()


def at_step(session: Session, step: Step, most: int | None = None) -> Sequence[SightingRow]:
    query = select(SightingRow).where(SightingRow.step == step).order_by(SightingRow.day.desc())
    return session.scalars(query.limit(most)).all()


def count(session: Session, steps: Collection[Step], peer: str, crawl: CrawlRow | None = None) -> int:
    query = select(func.count()).where(SightingRow.step.in_(steps), SightingRow.peer == peer)
    return session.scalar(query.where(_is_in(crawl)) if crawl else query) or 0


def next_due(session: Session, peer: str, now: float, crawl: CrawlRow | None) -> SightingRow | None:
    """Find the next study to fetch: one that a reader asked for, or else the crawl's newest."""
    query = select(SightingRow).where(
        SightingRow.step == Step.WAITING, SightingRow.due_at <= now, SightingRow.peer == peer
    )
    requested = query.where(SightingRow.priority < Priority.ARCHIVE).order_by(SightingRow.due_at)
    if (row := session.scalar(requested.limit(1))) or crawl is None:
        return row
    query = query.where(SightingRow.priority == Priority.ARCHIVE, _is_in(crawl))
    return session.scalar(query.order_by(SightingRow.day.desc()).limit(1))


def left_over(session: Session, peer: str, crawl: CrawlRow) -> Iterator[SightingRow]:
    """List the studies in a crawl's range that earlier crawls listed and did not fetch."""
    query = select(SightingRow).where(SightingRow.step.in_((Step.WAITING, Step.FAILED)), _is_in(crawl))
    return iter(session.scalars(query.where(SightingRow.peer == peer).execution_options(yield_per=1000)))


def reopen_failed(session: Session, crawl: CrawlRow, most_attempts: int) -> None:
    has_failed = (SightingRow.step == Step.FAILED) & (SightingRow.attempts < most_attempts)
    session.execute(update(SightingRow).where(has_failed, _is_in(crawl)).values(step=Step.WAITING))


def analyzed(session: Session) -> Sequence[tuple[SightingRow, StudyRow]]:
    """List the studies whose analysis has ended since they were fetched."""
    query = select(SightingRow, StudyRow).join(StudyRow, _IS_CATALOGUED)
    query = query.where(SightingRow.step == Step.ANALYZING, StudyRow.state.not_in(UNFINISHED))
    return session.execute(query).all()


def unconfirmed(session: Session, peer: str, crawl: CrawlRow, most: int) -> Sequence[SightingRow]:
    """List catalogued studies that the crawl has not seen, those longest unseen first."""
    query = select(SightingRow).join(StudyRow, _IS_CATALOGUED).order_by(SightingRow.seen_at)
    query = query.where(SightingRow.peer == peer, SightingRow.step.not_in(OPEN), _is_in(crawl))
    return session.scalars(query.where(SightingRow.seen_at < crawl.started_at).limit(most)).all()


def outdated(
    session: Session, peer: str, crawl: CrawlRow, detector_versions: Mapping[str, int], after: int, most: int
) -> Sequence[SightingRow]:
    """List the next studies, by id, that an older detector analyzed and that the archive still has."""
    older = (
        (ResultRow.analysis == name) & (ResultRow.detector_version < one)
        for name, one in detector_versions.items()
    )
    query = select(SightingRow).join(StudyRow, _IS_CATALOGUED).where(StudyRow.results.any(or_(*older)))
    query = query.where(SightingRow.peer == peer, SightingRow.step == Step.DONE, ~SightingRow.is_missing)
    query = query.where(
        _is_in(crawl), StudyRow.state.in_((State.ANALYZED, State.REPORTED)), SightingRow.id > after
    )
    return session.scalars(query.order_by(SightingRow.id).limit(most)).all()


def refused_unread(session: Session, peer: str, crawl: CrawlRow, most: int) -> Sequence[SightingRow]:
    """List some studies that an earlier version refused without looking for marks in them."""
    query = select(SightingRow).where(SightingRow.peer == peer, SightingRow.step == Step.DONE, _is_in(crawl))
    query = query.where(
        SightingRow.reason.is_not(None), SightingRow.report_series.is_(None), ~SightingRow.is_missing
    )
    return session.scalars(query.limit(most)).all()


def witnesses(session: Session, peer: str, others: Collection[str], most: int) -> Sequence[str]:
    """List the UIDs of the studies that the archive is likeliest to have still."""
    query = select(SightingRow.uid).where(
        SightingRow.peer == peer, ~SightingRow.is_missing, SightingRow.uid.not_in(others)
    )
    return session.scalars(query.order_by(SightingRow.seen_at.desc()).limit(most)).all()


def count_missing(session: Session) -> int:
    return session.scalar(select(func.count()).where(SightingRow.is_missing)) or 0


def arrived(session: Session, uid: str) -> dict[str, int]:
    """Count how many different instances of each series the catalog holds, set aside or not."""
    query = select(InstanceRow.series_uid, func.count(InstanceRow.uid.distinct())).join(StudyRow)
    return dict(session.execute(query.where(StudyRow.uid == uid).group_by(InstanceRow.series_uid)).all())


def catalogued_bytes(session: Session, uid: str) -> int:
    query = select(func.sum(SpoolFileRow.catalogued_bytes)).join(StudyRow).where(StudyRow.uid == uid)
    return session.scalar(query) or 0


def spent_studies(session: Session) -> Sequence[int]:
    """List the ids of crawled studies that are done with, and whose DICOM is still on disk."""
    is_spent = StudyRow.state.in_((State.ANALYZED, State.NOT_ELIGIBLE)) & StudyRow.is_retained
    return session.scalars(select(StudyRow.id).where(is_spent, StudyRow.source == Source.CRAWLED)).all()


def _is_in(crawl: CrawlRow) -> ColumnElement[bool]:
    return SightingRow.day.between(crawl.since, crawl.until)
