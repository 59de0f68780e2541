"""The digests of studies' pixels, which show one scan under two patients."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Executable, bindparam, delete, select

from cbir_node.domain.patient import Patient
from cbir_node.store.database import Session
from cbir_node.store.tables.studies import PATIENT_COLUMNS, ScanRow, StudyRow, study_aliases

# Every search runs these, and building a query takes longer than running it.
_DIGESTS = select(ScanRow.digest).where(ScanRow.study_id == bindparam("id"))
_OWNERS = select(ScanRow.study_id).where(ScanRow.digest.in_(bindparam("digests")))
_STATED = select(StudyRow.id, StudyRow.scans, *PATIENT_COLUMNS)
_WITH_SCANS = _STATED.where(StudyRow.id.in_(_OWNERS))
_NEAR = _STATED.where(
    StudyRow.patient_id.in_(bindparam("ids")) | StudyRow.birth_date.in_(bindparam("births"))
)


class _Stated(NamedTuple):
    id: int
    patient: Patient
    scans: str | None


def replace(session: Session, study_id: int, digests: Collection[str]) -> None:
    session.execute(delete(ScanRow).where(ScanRow.study_id == study_id))
    session.add_all(ScanRow(study_id=study_id, digest=digest) for digest in digests)


def studies_of_patient(
    session: Session, study: StudyRow, digests: Collection[str] = ()
) -> dict[int, frozenset[str]]:
    """Find every study that might be of this one's patient, whichever ID a copy of a scan came under.

    Gives each one's aliases, by its id. `digests` are of the study's scans that no analysis has used.
    """
    stated = _Stated(study.id, study.patient, study.scans)
    copies = [
        stated,
        *_read(session, _WITH_SCANS, digests=[*session.scalars(_DIGESTS, {"id": study.id}), *digests]),
    ]
    aliases = frozenset[str]().union(*(study_aliases(*one) for one in copies))
    ids = {spelled for one in copies for spelled in _spellings(one.patient.id)} - {""}
    births = {one.patient.birth_date for one in copies if one.patient.is_known_by_birth}
    near = _read(session, _NEAR, ids=list(ids), births=list(births))
    own = [one for one in near if aliases & study_aliases(*one)]
    scans = {digest for one in own for digest in (one.scans or "").split()}
    return {
        one.id: study_aliases(*one)
        for one in (*copies, *own, *_read(session, _WITH_SCANS, digests=list(scans)))
    }


def aliases_of_patient(session: Session, study: StudyRow, digests: Collection[str] = ()) -> frozenset[str]:
    return study.aliases.union(*studies_of_patient(session, study, digests).values())


def _read(session: Session, query: Executable, **values: list[str]) -> list[_Stated]:
    return [_Stated(one, Patient(*fields), scans) for one, scans, *fields in session.execute(query, values)]


def _spellings(patient_id: str) -> tuple[str, ...]:
    return patient_id, patient_id.upper(), patient_id.lower()
