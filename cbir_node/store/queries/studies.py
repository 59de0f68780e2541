"""Studies, and the instances that the spool holds for them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import ColumnElement, Select, delete, exists, func, select
from sqlalchemy.orm import InstrumentedAttribute, lazyload, load_only

from cbir_node.domain.states import UNFINISHED, Delivery, State
from cbir_node.store.database import Session
from cbir_node.store.files.spool import Source
from cbir_node.store.tables.archive import SightingRow, Step
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.reports import ReportObjectRow, ReportRow
from cbir_node.store.tables.studies import PATIENT_COLUMNS, ConflictRow, InstanceRow, SpoolFileRow, StudyRow

_PAGE = 100


def get(session: Session, study_id: int) -> StudyRow | None:
    return session.get(StudyRow, study_id)


def require(session: Session, study_id: int) -> StudyRow:
    return session.get_one(StudyRow, study_id)


def by_ids(session: Session, study_ids: Collection[int]) -> dict[int, StudyRow]:
    return {row.id: row for row in session.scalars(select(StudyRow).where(StudyRow.id.in_(study_ids)))}


def by_uid(session: Session, uid: str) -> StudyRow | None:
    return session.scalar(select(StudyRow).where(StudyRow.uid == uid))


def by_uids(session: Session, uids: Collection[str], *, whole: bool = True) -> dict[str, StudyRow]:
    return {row.uid: row for row in session.scalars(_rows(whole).where(StudyRow.uid.in_(uids)))}


def ids_by_uid(session: Session, uids: Collection[str]) -> Sequence[int]:
    return session.scalars(select(StudyRow.id).where(StudyRow.uid.in_(uids))).all()


def by_accession(session: Session, accession: str) -> Sequence[StudyRow]:
    return by_accessions(session, [accession])[accession]


def by_accessions(
    session: Session, accessions: Collection[str], *, whole: bool = True
) -> dict[str, list[StudyRow]]:
    return _matching(session, StudyRow.accession, accessions, whole)


def by_patient_id(session: Session, patient_id: str) -> Sequence[StudyRow]:
    return _matching(session, StudyRow.patient_id, [patient_id])[patient_id]


def by_case_key(session: Session, key: str) -> Sequence[StudyRow]:
    return session.scalars(
        select(StudyRow).join(CaseRow, CaseRow.study_id == StudyRow.id).where(CaseRow.key == key)
    ).all()


def uids_by_case_key(session: Session, keys: Collection[str]) -> dict[str, str]:
    query = select(CaseRow.key, StudyRow.uid).join(StudyRow, CaseRow.study_id == StudyRow.id)
    return dict(session.execute(query.where(CaseRow.key.in_(keys))).all())


def anchors_by_case_key(session: Session, keys: Collection[str]) -> dict[str, int | None]:
    """Map the keys of those cases that are still current to their anchors."""
    query = select(CaseRow.key, CaseRow.anchor).where(CaseRow.key.in_(keys), CaseRow.is_current)
    return dict(session.execute(query).all())


def _rows(whole: bool) -> Select[StudyRow]:
    """Select whole studies, or only what names each and its state, which is several times quicker."""
    brief = load_only(StudyRow.uid, StudyRow.accession, StudyRow.state, *PATIENT_COLUMNS)
    return select(StudyRow) if whole else select(StudyRow).options(brief, lazyload(StudyRow.results))


def _matching(
    session: Session, column: InstrumentedAttribute[str], values: Collection[str], whole: bool = True
) -> dict[str, list[StudyRow]]:
    """Find studies by each value of a column, as typed or, failing that, in the other letter case.

    The newest come first. Nothing matches an empty value.
    """
    spellings = {one: {one.strip(), one.strip().upper(), one.strip().lower()} - {""} for one in values}
    meant_by = defaultdict(list)
    for typed, own in spellings.items():
        for spelling in own:
            meant_by[spelling].append(typed)
    found: dict[str, list[StudyRow]] = {one: [] for one in values}
    query = _rows(whole).where(column.in_(meant_by)).order_by(StudyRow.day.desc().nulls_last(), StudyRow.id)
    for study in session.scalars(query):
        for typed in meant_by[getattr(study, column.key)]:
            found[typed].append(study)
    return {
        typed: [study for study in own if getattr(study, column.key) == typed.strip()] or own
        for typed, own in found.items()
    }


def newest(
    session: Session, states: Collection[str] = (), most: int | None = None
) -> Iterator[Sequence[StudyRow]]:
    """Yield the studies in pages, the last changed first."""
    query = select(StudyRow).order_by(StudyRow.changed_at.desc(), StudyRow.id.desc()).limit(most)
    if states:
        query = query.where(StudyRow.state.in_(states))
    return session.scalars(query.execution_options(yield_per=_PAGE)).partitions()


def count_by_state(session: Session) -> dict[str, int]:
    return dict(session.execute(select(StudyRow.state, func.count()).group_by(StudyRow.state)).all())


def settled(session: Session, now: float) -> Sequence[StudyRow]:
    """List the studies whose wait is over, and to which no association is still writing."""
    is_due = (StudyRow.state == State.RECEIVING) & (StudyRow.settles_at <= now)
    return session.scalars(select(StudyRow).where(is_due, ~_is_being_written())).all()


def falling_quiet(session: Session, until: float) -> Sequence[StudyRow]:
    """List the sent studies to which no association is writing, and whose wait is over by then."""
    is_waiting = (StudyRow.state == State.RECEIVING) & (StudyRow.settles_at <= until)
    query = select(StudyRow).where(is_waiting, StudyRow.source == Source.SENT, ~_is_being_written())
    return session.scalars(query.options(lazyload(StudyRow.results))).all()


def expired(session: Session, before: float, study_id: int | None = None) -> Sequence[StudyRow]:
    """List retained studies that are done with: no report is waiting, and no conflict is open."""
    has_conflict = exists().where(ConflictRow.study_id == StudyRow.id, ConflictRow.is_open)
    is_waiting = exists().where(
        ReportRow.study_id == StudyRow.id,
        ReportObjectRow.report_id == ReportRow.id,
        ReportObjectRow.delivery == Delivery.WAITING,
    )
    is_being_fetched = exists().where(SightingRow.uid == StudyRow.uid, SightingRow.step == Step.FETCHING)
    done = [state for state in State if state not in (*UNFINISHED, State.FAILED)]
    query = select(StudyRow).where(
        StudyRow.state.in_(done), StudyRow.is_retained, StudyRow.changed_at <= before, ~is_being_fetched
    )
    if study_id is not None:
        query = query.where(StudyRow.id == study_id)
    return session.scalars(query.where(~is_waiting, ~has_conflict, ~_is_being_written()).limit(20)).all()


def _is_being_written() -> ColumnElement[bool]:
    return exists().where(SpoolFileRow.study_id == StudyRow.id, ~SpoolFileRow.is_final)


def spool_file(session: Session, name: str) -> SpoolFileRow | None:
    return session.scalar(select(SpoolFileRow).where(SpoolFileRow.name == name))


def spool_files(session: Session, study_id: int) -> Sequence[str]:
    return session.scalars(select(SpoolFileRow.name).where(SpoolFileRow.study_id == study_id)).all()


def final_spool_files(session: Session) -> set[str]:
    return set(session.scalars(select(SpoolFileRow.name).where(SpoolFileRow.is_final)))


def instances(session: Session, study_id: int, uids: Collection[str] | None = None) -> Sequence[InstanceRow]:
    """List a study's instances in order of arrival, including those that were set aside."""
    query = select(InstanceRow).where(InstanceRow.study_id == study_id).order_by(InstanceRow.id)
    return session.scalars(query if uids is None else query.where(InstanceRow.uid.in_(uids))).all()


def has_instance_of(session: Session, study_id: int, modalities: Collection[str]) -> bool:
    """Tell whether a study has an admitted instance of one of these modalities."""
    is_admitted = InstanceRow.study_id == study_id, InstanceRow.set_aside.is_(None)
    return bool(session.scalar(select(exists().where(*is_admitted, InstanceRow.modality.in_(modalities)))))


def heights(session: Session, study_id: int) -> Sequence[tuple[str, str, str, list[float]]]:
    """List the series UID, UID, modality and slice heights of each admitted instance.

    The instances' rows are not loaded.
    """
    query = select(InstanceRow.series_uid, InstanceRow.uid, InstanceRow.modality, InstanceRow.heights_mm)
    return session.execute(
        query.where(InstanceRow.study_id == study_id, InstanceRow.set_aside.is_(None))
    ).all()


def arrived_series(session: Session, study_id: int) -> Sequence[tuple[str, str, int]]:
    """List the UID, modality and instance count of each series, without what was set aside."""
    query = select(InstanceRow.series_uid, func.max(InstanceRow.modality), func.count())
    query = query.where(InstanceRow.study_id == study_id, InstanceRow.set_aside.is_(None))
    return session.execute(query.group_by(InstanceRow.series_uid).order_by(InstanceRow.series_uid)).all()


def delete_unanalyzed(session: Session, study: StudyRow) -> None:
    """Delete a study that has no cases and no files, with the rows that belong to it."""
    session.flush()
    session.execute(delete(StudyRow).where(StudyRow.id == study.id))


def drop_instances(session: Session, study_id: int) -> None:
    session.execute(delete(InstanceRow).where(InstanceRow.study_id == study_id))
    session.execute(delete(SpoolFileRow).where(SpoolFileRow.study_id == study_id))
    session.execute(delete(ConflictRow).where(ConflictRow.study_id == study_id))
