"""The do-not-fetch list, and finding and deleting what a forgotten study leaves."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Text, cast, delete, exists, func, select

from cbir_node.store.database import Session
from cbir_node.store.tables.archive import ForgottenRow, SightingRow
from cbir_node.store.tables.reports import ReportRow
from cbir_node.store.tables.studies import StudyRow

_PAGE = 5000
_ANY_FORGOTTEN = select(exists().select_from(ForgottenRow))


class Listings(NamedTuple):
    """The reports that list some cases, as far as they were searched."""

    report_ids: Collection[int] = ()
    newest_id: int = 0


def add_forgotten(session: Session, hashes: Collection[str]) -> None:
    session.add_all(ForgottenRow(keyed_hash=one) for one in set(hashes) - forgotten_among(session, hashes))


def remove_forgotten(session: Session, hashes: Collection[str]) -> None:
    session.execute(delete(ForgottenRow).where(ForgottenRow.keyed_hash.in_(hashes)))


def any_forgotten(session: Session) -> bool:
    return bool(session.scalar(_ANY_FORGOTTEN))


def forgotten_among(session: Session, hashes: Collection[str]) -> set[str]:
    rest, column = list(hashes), ForgottenRow.keyed_hash
    pages = (rest[start : start + _PAGE] for start in range(0, len(rest), _PAGE))
    return {one for page in pages for one in session.scalars(select(column).where(column.in_(page)))}


def search_reports(session: Session, keys: Collection[str]) -> Listings:
    """Look through all reports for these cases. That takes a while, so do it before the write begins."""
    found = {one for key in keys for one in session.scalars(select(ReportRow.id).where(_lists(key)))}
    return Listings(found, session.scalar(select(func.max(ReportRow.id))) or 0)


def reports_listing(session: Session, key: str, searched: Listings) -> list[ReportRow]:
    """Find the reports that list a case, among those that a search found and those made since."""
    places = ReportRow.id.in_(searched.report_ids), ReportRow.id > searched.newest_id
    return [row for place in places for row in session.scalars(select(ReportRow).where(place, _lists(key)))]


def _lists(key: str) -> ColumnElement[bool]:
    return cast(ReportRow.similar, Text).contains(f'"{key}"')


def with_instances_set_aside(session: Session) -> Sequence[StudyRow]:
    query = select(StudyRow).where(StudyRow.is_retained, cast(StudyRow.set_aside, Text) != "{}")
    return session.scalars(query).all()


def with_former_patients(session: Session) -> Sequence[StudyRow]:
    return session.scalars(select(StudyRow).where(cast(StudyRow.former_patients, Text) != "[]")).all()


def delete_studies(session: Session, uids: Collection[str]) -> None:
    """Delete studies with every row that belongs to them."""
    session.flush()
    session.execute(delete(StudyRow).where(StudyRow.uid.in_(uids)))
    session.execute(delete(SightingRow).where(SightingRow.uid.in_(uids)))
