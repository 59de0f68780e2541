"""Decides whose an entry is, from the studies that the catalog holds today."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

from cbir_node.domain.history import Kind, Status, is_about
from cbir_node.domain.patient import Patient
from cbir_node.store.database import Session
from cbir_node.store.queries import history
from cbir_node.store.tables.history import HistoryRow
from cbir_node.store.tables.studies import StudyRow


@dataclass(frozen=True, eq=False)
class Dossier:
    """All studies and entries under one patient ID. They may be of several people."""

    studies: Sequence[StudyRow]
    rows: Sequence[HistoryRow]

    def entries_of(self, study: StudyRow) -> list[HistoryRow]:
        """List by date the entries of a study's patient, without the withdrawn ones."""
        return [row for row in self.rows if row.status != Status.WITHDRAWN and self.belongs(row, study)]

    def belongs(self, row: HistoryRow, study: StudyRow) -> bool:
        return row.study_id == study.id or self._is_about(self.patient_of(row), study.patient)

    def patient_of(self, row: HistoryRow) -> Patient:
        return self._patients.get(row.study_id) or row.patient

    @cached_property
    def _patients(self) -> dict[int | None, Patient]:
        return {study.id: study.patient for study in self.studies}

    @cached_property
    def _is_about(self) -> Callable[[Patient, Patient], bool]:
        """Most entries state the same patient, so each answer is remembered."""
        return cache(partial(is_about, holders=set(self._patients.values())))


def dossiers(session: Session, wanted: Sequence[StudyRow]) -> dict[int, Dossier]:
    """Load the dossier of each study, by the study's id. A study without a patient ID is alone in its own."""
    holders = history.holders(session, {study.patient_id for study in wanted if study.patient.has_id})
    names = {study.id: _name(study) for own in (wanted, *holders.values()) for study in own}
    rows = defaultdict(list)
    for row in history.near(session, holders, names):
        rows[names[row.study_id] if row.study_id else row.patient_id].append(row)
    return {one.id: Dossier(holders.get(one.patient_id) or [one], rows[_name(one)]) for one in wanted}


def _name(study: StudyRow) -> str | int:
    return study.patient_id if study.patient.has_id else study.id


def reports_on(row: HistoryRow, study: StudyRow) -> bool:
    """Tell whether an entry of the study's patient is the report of that very study."""
    return row.kind in (Kind.RADIOLOGY, Kind.REPORT) and (
        row.study_id == study.id or not {study.uid, study.accession}.isdisjoint(row.study_keys)
    )
