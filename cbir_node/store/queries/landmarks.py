"""Keeps each study's landmark: a small image by which the patient's other studies are registered to it."""

from sqlalchemy import delete

from cbir_node.imaging.volume import Volume
from cbir_node.store.database import Session
from cbir_node.store.queries import volumes
from cbir_node.store.tables.follow_ups import FollowUpRow, LandmarkRow


def clear(session: Session, study_id: int) -> None:
    """Delete a study's landmark, and every comparison that rests on it."""
    session.execute(delete(LandmarkRow).where(LandmarkRow.study_id == study_id))
    session.execute(
        delete(FollowUpRow).where((FollowUpRow.study_id == study_id) | (FollowUpRow.earlier_id == study_id))
    )


def add(session: Session, study_id: int, analysis: str, landmark: Volume) -> None:
    session.merge(LandmarkRow(study_id=study_id, analysis=analysis, content=volumes.pack(landmark)))


def of_study(session: Session, study_id: int) -> tuple[str, Volume] | None:
    """Give a study's landmark, with the name of the analysis that made it."""
    if (row := session.get(LandmarkRow, study_id)) is None:
        return None
    return row.analysis, volumes.unpack(row.content)
