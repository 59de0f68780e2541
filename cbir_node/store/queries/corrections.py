"""A study's log of readers' corrections."""

from collections.abc import Sequence

from sqlalchemy import select

from cbir_node.domain.corrections import Corrections, Dismissal
from cbir_node.domain.kinds import Correction
from cbir_node.domain.study import Mark
from cbir_node.store.database import Session
from cbir_node.store.queries import findings, volumes
from cbir_node.store.tables.readers import CorrectionRow


def log(session: Session, study_id: int) -> Sequence[CorrectionRow]:
    """List the corrections, the oldest first."""
    query = select(CorrectionRow).where(CorrectionRow.study_id == study_id)
    return session.scalars(query.order_by(CorrectionRow.id)).all()


def point_of(row: CorrectionRow) -> Mark:
    """Give the point that a reader marked, or one inside the outline that they kept."""
    return Mark(row.series_uid, row.frame_of_reference_uid, tuple(row.center_mm), None)


def in_force(session: Session, study_id: int) -> Corrections:
    rows = log(session, study_id)
    lesions = {row.id: row for row in findings.of_study(session, study_id)} if rows else {}

    def entry(row: CorrectionRow) -> Mark | Dismissal:
        if row.kind == Correction.OUTLINE and row.outline:
            return Mark.of_mask(row.series_uid, row.frame_of_reference_uid, volumes.unpack(row.outline))
        if row.kind == Correction.MARK:
            return point_of(row)
        dismissed = (lesions[one] for one in row.finding_ids if one in lesions)
        return Dismissal(tuple((lesion.analysis, findings.footprint(lesion)) for lesion in dismissed))

    return Corrections.of([entry(row) for row in rows])
