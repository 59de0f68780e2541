"""Deletes received DICOM once it has served, since the node is not an archive."""

import logging

from cbir_node.domain.listed_series import IMAGE_MODALITIES
from cbir_node.services.node import Node
from cbir_node.store.database import Session
from cbir_node.store.queries import archive_studies, studies
from cbir_node.store.tables.studies import StudyRow

log = logging.getLogger(__name__)


def purge_expired(node: Node, *, before: float | None = None, study_id: int | None = None) -> int:
    """Delete the DICOM of some studies that have been at rest since `before`. Returns how many."""
    before = node.now() - node.settings.storage.retention_days * 86_400 if before is None else before
    with node.database.reading() as session:
        if not studies.expired(session, before, study_id):
            return 0
    with node.database.writing() as session:
        expired = studies.expired(session, before, study_id)
        for study in expired:
            drop_dicom(node, session, study)
            log.info("Study %d: its DICOM was deleted.", study.id)
    return len(expired)


def purge_crawled(node: Node) -> None:
    """Delete the DICOM of crawled studies that are done with.

    An analysis deletes its crawled study at once, unless it dies first or an association is still open.
    """
    with node.database.reading() as session:
        spent = archive_studies.spent_studies(session)
    for study_id in spent:
        purge_expired(node, before=node.now(), study_id=study_id)


def drop_dicom(node: Node, session: Session, study: StudyRow) -> None:
    # The files go first. After a crash the study is still due, and no file is left without a row.
    for name in studies.spool_files(session, study.id):
        node.spool.delete(name)
    studies.drop_instances(session, study.id)
    study.is_retained, study.was_proven_complete = False, False
    study.purged_series = _needed_series(study)


def _needed_series(study: StudyRow) -> dict[str, int]:
    """Count, by series, what must arrive again before a new analysis is more than a look at a fragment."""
    images = [series for series in study.series if series["modality"] in IMAGE_MODALITIES]
    needed = [series for series in images if series["used"]] or images
    return {series["series_uid"]: series["instances"] for series in needed}
