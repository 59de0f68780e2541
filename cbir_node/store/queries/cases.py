"""Finds cases, and reads their findings and descriptors."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from sqlalchemy import ColumnElement, Select, bindparam, func, select
from sqlalchemy.orm import lazyload, raiseload

from cbir_node.domain.case import Blocks
from cbir_node.domain.finding import Finding
from cbir_node.domain.patient import Patient
from cbir_node.store.database import Session
from cbir_node.store.queries import counters, scans
from cbir_node.store.queries.embeddings import unpack
from cbir_node.store.tables.cases import CaseRow, EmbeddingRow
from cbir_node.store.tables.studies import PATIENT_COLUMNS, StudyRow, study_aliases

_PAGE = 2000

IS_SEARCHABLE = CaseRow.is_current & ~CaseRow.is_in_pair & ~CaseRow.is_hidden
_BY_KEY = select(CaseRow).where(CaseRow.key == bindparam("key"))
_BY_KEY_ALONE = _BY_KEY.options(raiseload(CaseRow.study))


@dataclass(frozen=True, slots=True)
class Shelf:
    """Cases that can be compared with each other."""

    analysis: str
    feature_version: int
    group: str

    @classmethod
    def of(cls, row: CaseRow) -> "Shelf":
        return cls(row.analysis, row.feature_version, row.group)

    @property
    def holds(self) -> ColumnElement[bool]:
        return CaseRow.is_of(self.analysis, self.feature_version) & (CaseRow.group == self.group)


class Listed(NamedTuple):
    """What decides whether a case takes part in training, and on which side of a split."""

    case_id: int
    group: str
    label: str | None
    study_uid: str
    aliases: frozenset[str]


def findings_of(row: CaseRow) -> tuple[Finding, ...]:
    return tuple(map(Finding.from_json, row.findings))


def by_ids(session: Session, ids: Collection[int], *, with_studies: bool = True) -> dict[int, CaseRow]:
    return {row.id: row for row in session.scalars(_rows(with_studies).where(CaseRow.id.in_(ids)))}


def _rows(with_studies: bool) -> Select[CaseRow]:
    """Select cases. Loading each with its study and that study's results costs more than the case."""
    return select(CaseRow) if with_studies else select(CaseRow).options(lazyload(CaseRow.study))


def searchable_by_ids(session: Session, ids: Collection[int]) -> dict[int, CaseRow]:
    return {row.id: row for row in session.scalars(select(CaseRow).where(CaseRow.id.in_(ids), IS_SEARCHABLE))}


def of_patient(session: Session, study: StudyRow) -> list[int]:
    """List the ids of the cases of everyone who might be this study's patient."""
    return ids_in(session, scans.studies_of_patient(session, study))


def ids_in(session: Session, study_ids: Collection[int]) -> list[int]:
    return list(session.scalars(select(CaseRow.id).where(CaseRow.study_id.in_(list(study_ids)))))


def by_key(session: Session, key: str, *, with_study: bool) -> CaseRow | None:
    return session.scalar(_BY_KEY if with_study else _BY_KEY_ALONE, {"key": key})


def by_keys(session: Session, keys: Collection[str]) -> dict[str, CaseRow]:
    return {row.key: row for row in session.scalars(select(CaseRow).where(CaseRow.key.in_(keys)))}


def involving(session: Session, study_id: int) -> list[CaseRow]:
    """List the study's own cases, current or not, and the pairs that it is part of."""
    return involving_any(session, [study_id])[study_id]


def involving_any(
    session: Session, study_ids: Collection[int], *, with_studies: bool = True
) -> dict[int, list[CaseRow]]:
    """List the cases that involve each of these studies, by the study's id."""
    query = _rows(with_studies).where(CaseRow.study_id.in_(study_ids) | CaseRow.partner_id.in_(study_ids))
    found: dict[int, list[CaseRow]] = {one: [] for one in study_ids}
    for row in session.scalars(query.order_by(CaseRow.anchor.nulls_first(), CaseRow.id)):
        for study_id in found.keys() & row.study_ids:
            found[study_id].append(row)
    return found


def standing_for(session: Session, study_id: int) -> list[CaseRow]:
    """List the cases that are the study's queries: its pair if it has one, and otherwise its own."""
    return standing_for_each(session, [study_id])[study_id]


def standing_for_each(
    session: Session, study_ids: Collection[int], *, with_studies: bool = True
) -> dict[int, list[CaseRow]]:
    return {
        study_id: [row for row in rows if row.is_current and not row.is_in_pair]
        for study_id, rows in involving_any(session, study_ids, with_studies=with_studies).items()
    }


def ids_on(session: Session, shelf: Shelf) -> Sequence[int]:
    return session.scalars(select(CaseRow.id).where(shelf.holds)).all()


def touch(session: Session, row: CaseRow) -> None:
    row.changed = counters.advance(session, "clock")


def changes(
    session: Session, shelf: Shelf, model_version: str, since: int
) -> Iterator[Sequence[tuple[int, bool, str | None, bytes | None]]]:
    """Yield pages of the cases that changed after a clock value: id, searchability, label and embedding."""
    is_embedding = (EmbeddingRow.case_id == CaseRow.id) & (EmbeddingRow.model_version == model_version)
    query = select(CaseRow.id, IS_SEARCHABLE, CaseRow.label, EmbeddingRow.blocks).outerjoin(
        EmbeddingRow, is_embedding
    )
    query = query.where(shelf.holds, CaseRow.changed > since).order_by(CaseRow.changed)
    return session.execute(query.execution_options(yield_per=_PAGE)).partitions()


def descriptors(session: Session, ids: Collection[int]) -> dict[int, Blocks]:
    rows = session.execute(select(CaseRow.id, CaseRow.descriptors).where(CaseRow.id.in_(ids)))
    return {case_id: unpack(content) for case_id, content in rows}


def findings(session: Session, ids: Collection[int]) -> dict[int, tuple[Finding, ...]]:
    rows = session.execute(select(CaseRow.id, CaseRow.findings).where(CaseRow.id.in_(ids)))
    return {case_id: tuple(map(Finding.from_json, own)) for case_id, own in rows}


def first_findings(session: Session, ids: Collection[int]) -> dict[int, tuple[Finding, ...]]:
    """Read only the first finding of each case. A brain has a hundred."""
    rows = session.execute(select(CaseRow.id, CaseRow.findings[0]).where(CaseRow.id.in_(ids)))
    return {case_id: (Finding.from_json(first),) if first else () for case_id, first in rows}


def listing(session: Session, analysis: str, feature_version: int) -> Iterator[Listed]:
    """List the searchable cases by id, without loading their rows."""
    study = StudyRow.uid, StudyRow.id, StudyRow.scans
    query = select(CaseRow.id, CaseRow.group, CaseRow.label, *study, *PATIENT_COLUMNS).join(CaseRow.study)
    query = query.where(CaseRow.is_of(analysis, feature_version), IS_SEARCHABLE).order_by(CaseRow.id)
    for case_id, group, label, uid, study_id, digests, *fields in session.execute(query):
        yield Listed(case_id, group, label, uid, study_aliases(study_id, Patient(*fields), digests))


def count_searchable(session: Session) -> dict[str, int]:
    query = select(CaseRow.analysis, func.count()).where(IS_SEARCHABLE).group_by(CaseRow.analysis)
    return dict(session.execute(query).all())


def demographics(
    session: Session, shelf: Shelf, since: int
) -> Sequence[tuple[int, str, int | None, date | None]]:
    """List the id, sex, age and day of each case that changed after a clock value."""
    query = select(CaseRow.id, StudyRow.sex, StudyRow.age_years, StudyRow.day).join(CaseRow.study)
    return session.execute(query.where(shelf.holds, CaseRow.changed > since)).all()


def one_study_per_shelf(session: Session) -> Sequence[int]:
    """List the id of one searchable study for each set of cases that can be compared."""
    query = select(func.max(CaseRow.study_id)).where(IS_SEARCHABLE)
    return session.scalars(query.group_by(CaseRow.analysis, CaseRow.feature_version, CaseRow.group)).all()
