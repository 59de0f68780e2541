"""Deletes entries: those of patients whom the node does not know, and those of patients it must forget."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from cbir_node.domain.history import may_be
from cbir_node.domain.patient import Patient
from cbir_node.domain.states import State
from cbir_node.services.hashes import patient_hash
from cbir_node.services.history.ownership import dossiers, reports_on
from cbir_node.services.node import Node
from cbir_node.store.database import Session, give_way
from cbir_node.store.queries import archive_studies, history, studies
from cbir_node.store.tables.history import HistoryRow
from cbir_node.store.tables.studies import StudyRow

log = logging.getLogger(__name__)

_RECHECK_S = 30 * 86_400
"""A patient's last study may move to another patient."""


def drop_unknown(node: Node) -> bool:
    """Delete some entries that have waited too long for their patient. Returns whether any were due."""
    now = node.now()
    limits = now - node.settings.storage.retention_days * 86_400, now - _RECHECK_S
    with node.database.reading() as session:
        if not history.unchecked(session, *limits):
            return False
    with node.database.writing() as session:
        rows = history.unchecked(session, *limits)
        own = studies.by_ids(session, {row.study_id for row in rows if row.study_id})
        holders = history.holders(session, {own.get(row.study_id or 0, row).patient_id for row in rows})
        awaited = archive_studies.awaited_among(session, {patient_hash(node, one) for one in holders})
        unknown = []
        for row in rows:
            study = own.get(row.study_id or 0)
            patient = study.patient if study else row.patient
            others = [one for one in holders[patient.id] if _may_own(one.patient, patient)]
            is_awaited = patient.has_id and patient_hash(node, patient.id) in awaited
            if any(map(_is_indexed, filter(None, [study, *others]))) or is_awaited:
                row.kept_at = now
            else:
                unknown.append(row)
        history.delete_entries(session, unknown)
    if unknown:
        log.info("Deleted %d history entries of patients who are not in the index.", len(unknown))
    give_way()
    return True


def forget_history(session: Session, forgotten: Sequence[StudyRow], patient: Patient | None) -> None:
    """Delete a patient's entries, or the reports of some studies. With a patient's last study, all go.

    Call it while the studies are still in the catalog.
    """
    gone = {study.id for study in forgotten}
    own = list(filter(None, (studies.get(session, one) for one in gone)))
    doomed = []
    for study, dossier in zip(own, dossiers(session, own).values(), strict=True):
        staying = [one for one in dossier.studies if one.id not in gone and _is_indexed(one)]
        for row in dossier.rows:
            stated = dossier.patient_of(row)
            fits = may_be if may_be(study.patient, stated) else _may_own
            is_needed = any(fits(one.patient, stated) for one in staying) and not reports_on(row, study)
            if _may_own(study.patient, stated) and not is_needed:
                doomed.append(row)
    if patient:
        others = [one for one in history.holders(session, [patient.id])[patient.id] if one.id not in gone]
        doomed += [
            row
            for row in history.near(session, [patient.id], [])
            if may_be(Patient(patient.id, patient.issuer), row.patient)
            and not any(may_be(one.patient, row.patient) for one in others)
        ]
    history.delete_entries(session, [*doomed, *_copies(session, doomed)])


def _copies(session: Session, rows: Sequence[HistoryRow]) -> list[HistoryRow]:
    """Find the same entries under their patient's other IDs."""
    marks = {(row.key, row.name, row.birth_date) for row in rows}
    same = history.by_keys(session, {row.key for row in rows})
    return [row for row in same if (row.key, row.name, row.birth_date) in marks]


def _may_own(holder: Patient, stated: Patient) -> bool:
    """Tell whether an entry's holder may be the stated patient, whatever their names.

    A name alone is no reason to think otherwise here, since names are corrected and changed.
    """
    return may_be(replace(holder, name=""), stated)


def _is_indexed(study: StudyRow) -> bool:
    """Tell whether a study is in the index, or may yet be."""
    return study.state != State.NOT_ELIGIBLE
