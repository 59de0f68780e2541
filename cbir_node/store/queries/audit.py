"""The audit trail. Rows are added and read, and never changed."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Row, bindparam, func, select

from cbir_node.store.database import Session
from cbir_node.store.tables.readers import AuditRow
from cbir_node.store.tables.studies import StudyRow

_PAGE = 1000
_PATIENT_IDS = select(StudyRow.id, StudyRow.patient_id).where(StudyRow.id.in_(bindparam("ids")))
_NOTED = select(AuditRow.action, AuditRow.study_id).where(
    AuditRow.study_id.in_(bindparam("study_ids", expanding=True)),
    AuditRow.at >= bindparam("since"),
    AuditRow.actor == bindparam("actor"),
    AuditRow.address == bindparam("address"),
)
"""Made once, because every picture asks it."""


def noted(
    session: Session, actor: str, address: str, study_ids: Collection[int], since: float
) -> set[tuple[str, int | None]]:
    """Return the actions on these studies that were entered for this actor and address since then."""
    values = {"study_ids": list(study_ids), "since": since, "actor": actor, "address": address}
    return set(session.execute(_NOTED, values))


def patient_ids(session: Session, study_ids: Collection[int]) -> dict[int, str]:
    return dict(session.execute(_PATIENT_IDS, {"ids": list(study_ids)}).all())


def page(
    session: Session, after: int, span: tuple[float, float], actor: str | None, patient_hash: str | None
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Read the next page of the audit trail, as each entry's id and then the columns of the export.

    The study's patient ID, issuer, accession and UID are None if the node no longer has the study.
    """
    entry = AuditRow.at, AuditRow.actor, AuditRow.address, AuditRow.action, AuditRow.detail
    study = StudyRow.patient_id, StudyRow.issuer, StudyRow.accession, StudyRow.uid
    query = select(AuditRow.id, *entry, *study, AuditRow.study_id, AuditRow.patient_hash)
    query = query.outerjoin(StudyRow, StudyRow.id == AuditRow.study_id)
    query = query.where(AuditRow.id > after, AuditRow.at >= span[0], AuditRow.at < span[1])
    if actor:
        query = query.where(
            (AuditRow.actor == actor.lower()) | (func.lower(AuditRow.actor) == func.lower(actor))
        )
    if patient_hash:
        query = query.where(AuditRow.patient_hash == patient_hash)
    return session.execute(query.order_by(AuditRow.id).limit(_PAGE)).all()
