"""Gives a study the identity that its first image states, where only marks or reports came before."""

from dataclasses import replace

from cbir_node.dicom.files.admission import other_patient
from cbir_node.dicom.files.instances import Instance
from cbir_node.dicom.files.written_reports import written_report
from cbir_node.dicom.volumes.arrival import stated_identity, study_facts
from cbir_node.domain.listed_series import IMAGE_MODALITIES
from cbir_node.domain.patient import StudyIdentity
from cbir_node.services.intake import conflicts
from cbir_node.services.intake.completeness import readable
from cbir_node.services.intake.history_entries import keep_document
from cbir_node.services.intake.identity import change_identity
from cbir_node.services.node import Node
from cbir_node.store.database import Session
from cbir_node.store.queries import history, studies
from cbir_node.store.tables.studies import StudyRow


def has_had_images(session: Session, study: StudyRow) -> bool:
    """Tell whether a CT, PET or MR has joined the study, though its DICOM may be deleted by now."""
    was_examined = any(one["modality"] in IMAGE_MODALITIES for one in study.series)
    return was_examined or studies.has_instance_of(session, study.id, IMAGE_MODALITIES)


def take_first_image(node: Node, session: Session, study: StudyRow, image: Instance) -> None:
    """Let an image overrule what came before it. What names another patient is set aside."""
    own, facts = study.identity, study_facts(image)
    if own.was_of(image.patient):  # the archive or an administrator has corrected it already
        return
    stated = StudyIdentity(image.patient, facts.accession, facts.day)
    if own.after_new_image(stated):
        change_identity(session, study, replace(stated.completed_by(own), former=own.former), node.now())
        study.age_years = study.age_years if facts.age_years is None else facts.age_years
        study.description = facts.description or study.description
    else:  # it has no result or report yet, and was never the other patient's
        study.identity, study.age_years, study.description = stated, facts.age_years, facts.description
        _set_aside_strangers(node, session, study)


def _set_aside_strangers(node: Node, session: Session, study: StudyRow) -> None:
    history.delete_entries(session, history.near(session, [], [study.id]))
    for row in studies.instances(session, study.id):
        if row.set_aside or not (held := readable(node, row)):
            continue
        if objection := other_patient(study.patient, held):
            conflicts.set_aside(study, row, objection)
            conflicts.note_conflict(session, study, row, stated_identity(held), is_same_scan=False)
        elif report := written_report(held):
            keep_document(node, session, study, report)
