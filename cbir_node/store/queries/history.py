"""Patients' histories, and the labels that they suggest."""

from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, delete, func, select, update

from cbir_node.domain.patient import Patient
from cbir_node.store.database import Session
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.history import HistoryRow, Stand, SuggestionRow
from cbir_node.store.tables.results import LabelRow
from cbir_node.store.tables.studies import PATIENT_COLUMNS, StudyRow

PAGE = 500

# Every HL7 message runs these, and building a query takes longer than running it.
_BY_KEYS = select(HistoryRow).where(HistoryRow.key.in_(bindparam("keys"))).order_by(HistoryRow.id)
_PATIENTS = select(StudyRow.id, *PATIENT_COLUMNS).where(StudyRow.patient_id.in_(bindparam("ids")))
_PATIENTS = _PATIENTS.order_by(StudyRow.id)


def get(session: Session, entry_id: int) -> HistoryRow:
    return session.get_one(HistoryRow, entry_id)


def by_keys(session: Session, keys: Collection[str]) -> Sequence[HistoryRow]:
    return session.scalars(_BY_KEYS, {"keys": list(keys)}).all()


def patients(session: Session, patient_ids: Collection[str]) -> dict[str, dict[int, Patient]]:
    """Give for each of these IDs what `holders` does, but only each study's patient, by the study's id."""
    found: dict[str, dict[int, Patient]] = {one: {} for one in patient_ids}
    for study_id, *fields in session.connection().execute(_PATIENTS, {"ids": list(found.keys() - {""})}):
        patient = Patient(*fields)
        found[patient.id][study_id] = patient
    return found


def holders(session: Session, patient_ids: Collection[str]) -> dict[str, list[StudyRow]]:
    """List the studies that have each of these patient IDs, exactly as it is written."""
    found: dict[str, list[StudyRow]] = {one: [] for one in patient_ids}
    query = select(StudyRow).where(StudyRow.patient_id.in_(set(patient_ids) - {""})).order_by(StudyRow.id)
    for study in session.scalars(query):
        found[study.patient_id].append(study)
    return found


def issuers(session: Session) -> set[str]:
    return set(session.scalars(select(StudyRow.issuer).distinct()))


def near(session: Session, patient_ids: Collection[str], study_ids: Collection[int]) -> list[HistoryRow]:
    """List by date the entries that state one of these IDs, or came in one of these studies."""
    is_near = HistoryRow.patient_id.in_(set(patient_ids) - {""}) | HistoryRow.study_id.in_(study_ids)
    order = HistoryRow.day.nulls_last(), HistoryRow.id
    return list(session.scalars(select(HistoryRow).where(is_near).order_by(*order)))


def delete_entries(session: Session, rows: Collection[HistoryRow]) -> None:
    session.execute(delete(HistoryRow).where(HistoryRow.id.in_([row.id for row in rows])))


def unchecked(session: Session, received_before: float, kept_before: float) -> Sequence[HistoryRow]:
    """List some entries whose retention has ended, or whose patient has not been looked for in a while."""
    is_first = HistoryRow.kept_at.is_(None) & (HistoryRow.received_at <= received_before)
    due = (select(HistoryRow).where(one).limit(PAGE) for one in (is_first, HistoryRow.kept_at <= kept_before))
    return next(filter(None, (session.scalars(query).all() for query in due)), [])


def new_entries(session: Session) -> Sequence[tuple[int, str, int | None]]:
    """List the id, patient ID and study of some entries that have yet to be searched for labels."""
    query = select(HistoryRow.id, HistoryRow.patient_id, HistoryRow.study_id)
    return session.execute(query.where(HistoryRow.is_new == True).limit(PAGE)).all()  # noqa: E712 - for the index


def pass_over(session: Session, entry_ids: Collection[int]) -> None:
    """Mark as searched those of these entries whose patient ID no study has."""
    is_unknown = ~select(StudyRow.id).where(StudyRow.patient_id == HistoryRow.patient_id).exists()
    chosen = HistoryRow.id.in_(entry_ids), HistoryRow.study_id.is_(None), is_unknown
    session.execute(update(HistoryRow).where(*chosen).values(is_new=False))


def changed_cases(session: Session, since: int) -> Sequence[tuple[int, int]]:
    """List the clock value and study of the next cases that changed after a clock value."""
    query = select(CaseRow.changed, CaseRow.study_id).where(CaseRow.changed > since)
    return session.execute(query.order_by(CaseRow.changed).limit(PAGE)).all()


def suggestion(session: Session, suggestion_id: int) -> SuggestionRow | None:
    return session.get(SuggestionRow, suggestion_id)


def suggestions(session: Session, study_ids: Collection[int]) -> Sequence[SuggestionRow]:
    query = select(SuggestionRow).where(SuggestionRow.study_id.in_(study_ids))
    return session.scalars(query.order_by(SuggestionRow.id)).all()


def open_suggestions(session: Session, first: int) -> tuple[int, Sequence[SuggestionRow]]:
    """Count all that await a reader, and list some from an id on."""
    is_open = SuggestionRow.stand == Stand.OPEN
    query = select(SuggestionRow).where(is_open, SuggestionRow.id >= first).order_by(SuggestionRow.id)
    count = session.scalar(select(func.count()).where(is_open)) or 0
    return count, session.scalars(query.limit(PAGE)).all()


def delete_label(session: Session, label_id: int) -> None:
    session.execute(delete(LabelRow).where(LabelRow.id == label_id))


def count_suggestions(session: Session) -> tuple[int, int]:
    """Count the labels that codes have given, and the proposals that await a reader."""
    counts = dict(
        session.execute(select(SuggestionRow.stand, func.count()).group_by(SuggestionRow.stand)).all()
    )
    return counts.get(Stand.APPLIED, 0), counts.get(Stand.OPEN, 0)
