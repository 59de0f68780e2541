"""Lists studies as readers look for them: by filters, or by words typed in any spelling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Literal

from sqlalchemy import ColumnElement, Text, cast, exists, select

from cbir_node.domain.lists import ANY_LABEL
from cbir_node.store.database import Session
from cbir_node.store.files.spool import Source
from cbir_node.store.queries import studies
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.results import ResultRow
from cbir_node.store.tables.studies import InstanceRow, StudyRow

Order = Literal["newest", "oldest", "name"]
_ORDERS: dict[Order | None, tuple[ColumnElement[Any], ...]] = {
    None: (StudyRow.changed_at.desc(), StudyRow.id.desc()),
    "newest": (StudyRow.day.desc().nulls_last(), StudyRow.id.desc()),
    "oldest": (StudyRow.day.asc().nulls_last(), StudyRow.id.asc()),
    "name": (StudyRow.search_words.asc(), StudyRow.id.asc()),
}


@dataclass(frozen=True, slots=True)
class Selection:
    """Which studies to list. Both ends of the range of study dates are included."""

    state: str | None = None
    sent: bool = False
    since: date | None = None
    until: date | None = None
    modality: str | None = None
    analysis: str | None = None
    label: str | None = None
    order: Order | None = None
    """Without one, the study that changed last comes first."""

    @property
    def is_narrowed(self) -> bool:
        return replace(self, order=None) != Selection()


def ids(session: Session, selection: Selection, skip: int, most: int) -> Sequence[int]:
    query = select(StudyRow.id).where(*_conditions(selection)).order_by(*_ORDERS[selection.order])
    return session.scalars(query.offset(skip).limit(most)).all()


def rows(session: Session, study_ids: Sequence[int]) -> list[StudyRow]:
    """Load studies in the order of their ids. Ids are sorted within an index, and whole rows are not."""
    found = studies.by_ids(session, study_ids)
    return [found[one] for one in study_ids if one in found]


def with_words(session: Session, words: Sequence[str], most: int) -> list[StudyRow]:
    """Find the studies that have each of these plain words, the newest first."""
    has_words = [StudyRow.search_words.contains(f" {word} ") for word in words]
    found = session.scalars(select(StudyRow.id).where(*has_words).limit(most)).all()
    return sorted(rows(session, found), key=lambda row: row.day or date.min, reverse=True)


def _conditions(selection: Selection) -> list[ColumnElement[bool]]:
    conditions = [StudyRow.source == Source.SENT] if selection.sent else []
    if selection.state:
        conditions.append(StudyRow.state == selection.state)
    if selection.since:
        conditions.append(StudyRow.day >= selection.since)
    if selection.until:
        conditions.append(StudyRow.day <= selection.until)
    if selection.modality:
        was_read = cast(StudyRow.series, Text).contains(
            f'"modality": "{selection.modality}"', autoescape=True
        )
        has_come = exists().where(
            InstanceRow.study_id == StudyRow.id, InstanceRow.modality == selection.modality
        )
        conditions.append(was_read | has_come)
    if selection.analysis:
        conditions.append(
            exists().where(ResultRow.study_id == StudyRow.id, ResultRow.analysis == selection.analysis)
        )
    if selection.label:
        fits = (
            CaseRow.label.is_not(None) if selection.label == ANY_LABEL else CaseRow.label == selection.label
        )
        conditions.append(exists().where(CaseRow.study_id == StudyRow.id, CaseRow.is_current, fits))
    return conditions
