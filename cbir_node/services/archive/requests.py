"""Fetching studies because someone needs them now, ahead of the crawl and outside its window."""

from cbir_node.domain.reasons import Code, because
from cbir_node.domain.states import UNFINISHED
from cbir_node.services.archive import bookkeeping
from cbir_node.services.archive.link import Link
from cbir_node.services.archive.listing import STUDY_KEYS, ListedStudy, is_of_interest
from cbir_node.services.archive.marked_series import marked_in_files
from cbir_node.services.intake.queue import ANALYZE
from cbir_node.services.node import Node
from cbir_node.store.database import Session
from cbir_node.store.files.spool import Source
from cbir_node.store.queries import archive_studies, jobs, studies
from cbir_node.store.tables.archive import OPEN, SightingRow, Step
from cbir_node.store.tables.jobs import Priority
from cbir_node.store.tables.studies import StudyRow


def request_studies(
    node: Node,
    *,
    study_uid: str = "",
    accession: str = "",
    patient_id: str = "",
    issuer: str = "",
    keep_dicom: bool = False,
) -> list[str]:
    """Ask the archive which studies match, and queue them for the running node. Returns their UIDs.

    With `keep_dicom` the images stay for the retention time, and are fetched again if they were deleted.
    """
    stated = {"StudyInstanceUID": study_uid, "AccessionNumber": accession, "PatientID": patient_id}
    keys = {keyword: value.strip() for keyword, value in stated.items() if value.strip()}
    link = Link(node.settings)
    if not keys or not set("".join(keys.values())).isdisjoint("*?\\"):  # that would match strangers
        return []
    with link.visit() as visit:
        rows = visit.find("STUDY", STUDY_KEYS | keys).rows
    listed = {
        row["StudyInstanceUID"]: ListedStudy.of(row)
        for row in rows
        if is_of_interest(row)
        and all(row[keyword].casefold() == value.casefold() for keyword, value in keys.items())
        and (not issuer or row["IssuerOfPatientID"] in ("", issuer))
    }
    with node.database.writing() as session:
        noted = bookkeeping.note_listed(node, session, list(listed.values()), is_routine=True)
        for sighting in noted:
            study = studies.by_uid(session, sighting.uid)
            lacks_dicom = keep_dicom and not (study and study.is_retained)
            if sighting.step != Step.DONE or lacks_dicom:
                sighting.keeps_dicom |= keep_dicom
                _hurry(session, sighting, study, node.now())
    return [sighting.uid for sighting in noted]


def fetch_state(node: Node, study_uid: str) -> dict[str, str | None] | None:
    """Return the step that a study's fetch has reached and its reason, or None for an unknown study.

    `done` with a reason means that the study is not eligible, or that its analysis failed.
    """
    with node.database.reading() as session:
        sighting = archive_studies.by_uid(session, study_uid)
    return {"step": sighting.step, "reason": sighting.reason} if sighting else None


def fetch_again(session: Session, study: StudyRow, now: float) -> bool:
    """Queue a new fetch of the study if it must come from the archive again, and tell whether it must."""
    sighting = archive_studies.by_uid(session, study.uid)
    is_partial = sighting is not None and sighting.step in (Step.WAITING, Step.FETCHING, Step.FAILED)
    if sighting is None or study.source == Source.SENT or (study.is_retained and not is_partial):
        return False
    sighting.is_forced = True
    _hurry(session, sighting, study, now)
    return True


def fetch_for_marks(node: Node, study_id: int) -> None:
    """Queue a fetch of the images for marks that the PACS sent without them, if there is an archive."""
    if not node.settings.archive.peer:
        return
    with node.database.reading() as session:
        study = studies.get(session, study_id)
        if study is None or study.source != Source.SENT or study.state in UNFINISHED:
            return
        lacks_images = study.purged_series or study.refusal == because(Code.NO_IMAGES)
        is_wanted = lacks_images and marked_in_files(node, session, study_id)
    if is_wanted:
        listed = ListedStudy(study.uid, study.day, study.patient, None, None)
        with node.database.writing() as session:
            for sighting in bookkeeping.note_listed(node, session, [listed], is_routine=True):
                sighting.is_forced = True
                _hurry(session, sighting, None, node.now())


def _hurry(session: Session, sighting: SightingRow, study: StudyRow | None, now: float) -> None:
    if sighting.step not in OPEN:
        sighting.reopen(now)
    sighting.priority, sighting.due_at = Priority.REQUESTED, now
    if study and (job := jobs.find(session, ANALYZE, study.id)):
        job.priority = min(job.priority, Priority.REQUESTED)
        bookkeeping.honor_keeping(sighting, study)
