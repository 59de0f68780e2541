"""The digests of studies' pixels, which show one scan under two patients."""

from collections.abc import Collection, Sequence

from sqlalchemy import delete, select

from cbir_node.store.database import Session
from cbir_node.store.tables.studies import ScanRow, StudyRow


def replace(session: Session, study_id: int, digests: Collection[str]) -> None:
    session.execute(delete(ScanRow).where(ScanRow.study_id == study_id))
    session.add_all(ScanRow(study_id=study_id, digest=digest) for digest in digests)


def studies_of_patient(session: Session, study: StudyRow, digests: Collection[str] = ()) -> list[StudyRow]:
    """List every study that might be of this one's patient, whichever ID a copy of a scan came under.

    `digests` are of further scans of the study, which no analysis has used.
    """
    own_scans = select(ScanRow.digest).where(ScanRow.study_id == study.id)
    copies = [study, *_with_scans(session, [*session.scalars(own_scans), *digests])]
    aliases = frozenset[str]().union(*(one.aliases for one in copies))
    ids = {spelled for one in copies for spelled in _spellings(one.patient_id)} - {""}
    is_near = StudyRow.patient_id.in_(ids) | StudyRow.birth_date.in_(
        {one.birth_date for one in copies} - {""}
    )
    own = [one for one in session.scalars(select(StudyRow).where(is_near)) if aliases & one.aliases]
    scans = {digest for one in own for digest in (one.scans or "").split()}
    return list({one.id: one for one in (*copies, *own, *_with_scans(session, scans))}.values())


def aliases_of_patient(session: Session, study: StudyRow, digests: Collection[str] = ()) -> frozenset[str]:
    return study.aliases.union(*(one.aliases for one in studies_of_patient(session, study, digests)))


def _with_scans(session: Session, digests: Collection[str]) -> Sequence[StudyRow]:
    owners = select(ScanRow.study_id).where(ScanRow.digest.in_(digests))
    return session.scalars(select(StudyRow).where(StudyRow.id.in_(owners))).all()


def _spellings(patient_id: str) -> tuple[str, ...]:
    return patient_id, patient_id.upper(), patient_id.lower()
