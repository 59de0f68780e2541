"""Removes a patient or a study from everything that the node keeps."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cbir_node.dicom.files.instances import read_instance
from cbir_node.domain.patient import Patient
from cbir_node.domain.reasons import Code, because
from cbir_node.domain.states import UNFINISHED, Event
from cbir_node.errors import NotFound, Refused
from cbir_node.services.access import audit
from cbir_node.services.hashes import patient_hash
from cbir_node.services.history.removal import forget_history
from cbir_node.services.intake import cataloging, do_not_fetch
from cbir_node.services.intake.queue import cancel_analysis
from cbir_node.services.intake.retention import drop_dicom
from cbir_node.services.node import Node
from cbir_node.services.pipeline.erasure import erase, search_reports
from cbir_node.services.search.study_keys import Ambiguous, find_studies
from cbir_node.services.serve_lock import is_serving
from cbir_node.services.states import change_state
from cbir_node.store import wiping
from cbir_node.store.database import Session
from cbir_node.store.queries import archive_studies, backlog, erasure, outbox, studies
from cbir_node.store.tables.studies import StudyRow

_MOST_WAIT_S = 60


@dataclass(frozen=True, slots=True)
class Target:
    studies: Sequence[StudyRow]
    """Those in the catalog."""
    uids: Sequence[str]
    """With those that were only seen in the archive."""
    patient: Patient | None
    """Where the whole patient is meant, future studies included."""
    spared: Sequence[StudyRow] = ()
    """The studies of other people who have the same ID."""


def find_target(node: Node, typed: str, *, whole_patient: bool = False) -> Target:
    """Find what to forget: by a patient ID the patient, by any other key a study or its `whole_patient`."""
    typed = typed.strip()
    cataloging.catalog_all(node)
    with node.database.reading() as session:
        found = _catalogued(session, typed)
        if (
            found
            and not whole_patient
            and all(one.patient_id.casefold() != typed.casefold() for one in found)
        ):
            return Target(found, [study.uid for study in found], None)
        if not found and archive_studies.by_uid(session, typed) and not whole_patient:
            return Target([], [typed], None)
        patient = found[0].patient if found else Patient(typed)
        if not patient.has_id:
            raise Refused(
                "That names no patient: the ID is empty or a placeholder. Forget each study by its UID."
            )
        own, spared = _split(patient, studies.by_patient_id(session, patient.id), found)
        seen = archive_studies.of_patient(session, patient_hash(node, patient.id))
        uids = {one.uid for one in own} | {
            one.uid
            for one in seen
            if _may_be_issuer(patient, one.issuer) and not studies.by_uid(session, one.uid)
        }
    if not uids and not whole_patient:
        raise Refused(
            "No study has that accession, study UID, patient ID or case key. "
            "To keep a patient who is not indexed yet out of the crawl, add --patient."
        )
    return Target(own, sorted(uids), patient, spared)


def forget(node: Node, target: Target, actor: str) -> None:
    """Delete a patient's or a study's rows and files. Call `wipe` afterward to clear their traces."""
    with node.database.reading() as session:
        searched = search_reports(session, target.uids)
    with node.database.writing(is_long=True) as session:
        action = f"forgot the {'patient' if target.patient else 'study'}"
        audit.note(node, session, audit.Actor(actor, ""), action, [study.id for study in target.studies])
        # Where two people share the ID, a study that was only seen in the archive may be the other's.
        uids = [study.uid for study in target.studies] if target.spared else target.uids
        do_not_fetch.add(node, session, uids, target.patient, [study.patient for study in target.spared])
        forget_history(session, target.studies, target.patient)
        erase(node, session, target.uids, searched)
        if target.patient:
            _drop_strays(node, session, target.patient)
            _drop_as_former(node, session, target.patient)


def wipe(node: Node) -> None:
    """Rewrite the database without the traces of deleted rows.

    On SQLite other writers wait meanwhile, so sent studies get up to a minute to be reported first.
    """
    if node.database.is_sqlite and is_serving(node):
        deadline, until = time.monotonic() + _MOST_WAIT_S, node.now() + _MOST_WAIT_S
        while _is_report_coming(node, until) and time.monotonic() < deadline:
            time.sleep(0.5)
    wiping.wipe(node.database)


def _is_report_coming(node: Node, until: float) -> bool:
    with node.database.reading() as session:
        is_leaving = bool(node.settings.reports.send_to and outbox.due(session, node.now(), 1))
        return is_leaving or backlog.any_report_coming(session, until)


def _catalogued(session: Session, typed: str) -> Sequence[StudyRow]:
    try:
        return find_studies(session, typed)
    except NotFound:
        return []


def _split(
    patient: Patient, with_the_id: Sequence[StudyRow], named: Sequence[StudyRow]
) -> tuple[list[StudyRow], list[StudyRow]]:
    """Split the studies under a patient's ID into the patient's own and the rest.

    One that states too little to tell the patient from another is left, unless it was named.
    """
    others = [one.patient for one in with_the_id if not _is_one(patient, one.patient)]
    own = [
        one
        for one in with_the_id
        if one in named
        or one.patient == patient
        or (_is_one(patient, one.patient) and not any(_is_one(other, one.patient) for other in others))
    ]
    if not all(_is_one(first.patient, second.patient) for first in own for second in own):
        raise Ambiguous(own)
    return own, [one for one in with_the_id if one not in own]


def _is_one(first: Patient, second: Patient) -> bool:
    """Tell whether two sets of details describe one patient.

    One issuer and ID are one patient, even under a new name. Without an issuer, nothing may conflict.
    """
    is_issued_once = bool(first.issuer) and (first.id, first.issuer) == (second.id, second.issuer)
    return is_issued_once or not first.conflicts_with(second)


def _may_be_issuer(patient: Patient, issuer: str) -> bool:
    return not (patient.issuer and issuer) or patient.issuer == issuer


def _drop_strays(node: Node, session: Session, patient: Patient) -> None:
    """Delete the DICOM of other studies that holds images of this patient, set aside."""
    for study in erasure.with_instances_set_aside(session):
        records = (row.record(node.spool) for row in studies.instances(session, study.id) if row.set_aside)
        headers = (read_instance(one.extent, only_to_file=True) for one in records if one.is_intact())
        if any(_is_one(patient, header.patient) for header in headers):
            _drop_dicom(node, session, study)


def _drop_as_former(node: Node, session: Session, patient: Patient) -> None:
    """Take this patient out of the studies that have moved to others: their old revisions and their DICOM."""
    for study in erasure.with_former_patients(session):
        former = study.identity.former
        if gone := [one for one in former if one.id != study.patient_id and _is_one(patient, one)]:
            from cbir_node.dicom.report.objects import addressee  # slow to import, and seldom needed

            study.identity = replace(study.identity, former=tuple(one for one in former if one not in gone))
            for row in (row for report in outbox.reports(session, study.id)[1:] for row in report.objects):
                if _is_one(patient, addressee(outbox.content(row))):
                    session.delete(row)
            _drop_dicom(node, session, study)


def _drop_dicom(node: Node, session: Session, study: StudyRow) -> None:
    drop_dicom(node, session, study)
    if study.state in UNFINISHED:
        cancel_analysis(session, study.id)
        change_state(study, Event.GAVE_UP, node.now(), because(Code.HELD_FORGOTTEN_IMAGES))
