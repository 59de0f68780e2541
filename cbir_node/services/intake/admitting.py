"""Decides for each arriving instance whether it joins its study, corrects it, or is set aside."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cbir_node.dicom.files.admission import DAMAGED_HEADER, other_patient, other_pixels
from cbir_node.dicom.files.instances import Instance, read_instance
from cbir_node.dicom.files.written_reports import is_only_text, written_report
from cbir_node.dicom.volumes.arrival import heights_mm, stated_identity
from cbir_node.domain.history import Entry
from cbir_node.domain.listed_series import IMAGE_MODALITIES
from cbir_node.domain.patient import StudyIdentity
from cbir_node.domain.states import Event
from cbir_node.errors import Refused
from cbir_node.services.intake import conflicts
from cbir_node.services.intake.completeness import readable
from cbir_node.services.intake.first_image import has_had_images, take_first_image
from cbir_node.services.intake.identity import change_identity
from cbir_node.services.node import Node
from cbir_node.services.states import come_to_rest
from cbir_node.store.database import Session
from cbir_node.store.files.spool import Record, Source
from cbir_node.store.queries import studies
from cbir_node.store.tables.studies import InstanceRow, StudyRow

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, eq=False)
class Arrival:
    record: Record
    instance: Instance
    heights_mm: list[float]
    damage: str | None = None
    report: Entry | None = None
    is_only_text: bool = False


@dataclass(frozen=True, slots=True)
class _Verdict:
    identity: StudyIdentity
    """The study's, afterward."""
    objection: str | None = None
    is_same_scan: bool = False


def parse(record: Record) -> Arrival:
    try:
        instance = read_instance(record.extent)
    except Refused:
        # The listener could file it, so the damage lies further on.
        return Arrival(record, read_instance(record.extent, only_to_file=True), [], DAMAGED_HEADER)
    return Arrival(
        record, instance, heights_mm(instance), None, written_report(instance), is_only_text(instance)
    )


def admit(
    node: Node, session: Session, study: StudyRow, name: str, arrivals: Sequence[Arrival], source: Source
) -> bool:
    """Enter the arrivals of one spool file in the catalog. Returns whether the study's images changed."""
    known: dict[str, list[InstanceRow]] = defaultdict(list)
    for twin in studies.instances(session, study.id, [arrival.instance.uid for arrival in arrivals]):
        known[twin.uid].append(twin)
    is_changed, patient = False, study.patient
    # What the archive lists counts for more than the headers of its files.
    awaits_image = source != Source.CRAWLED and not has_had_images(session, study)
    for arrival in arrivals:
        record, twins = arrival.record, known[arrival.instance.uid]
        # The same bytes again change nothing, but the newer copy is used: that repairs a damaged one.
        if row := next((twin for twin in twins if twin.checksum == record.checksum), None):
            _locate(row, name, record)
            continue
        if awaits_image and arrival.instance.modality in IMAGE_MODALITIES and not arrival.damage:
            awaits_image = False
            take_first_image(node, session, study, arrival.instance)
        held = next((twin for twin in twins if not twin.set_aside), None)
        verdict = _judge(node, study, held, arrival, source)
        row = held if held and not verdict.objection else InstanceRow(study_id=study.id)
        instance = arrival.instance
        row.uid, row.series_uid, row.modality = instance.uid, instance.series_uid, instance.modality
        row.heights_mm = arrival.heights_mm
        _locate(row, name, record)
        twins.append(row)
        session.add(row)
        if verdict.objection:
            _set_aside(node, session, study, row, instance, verdict)
        else:
            is_changed |= not arrival.is_only_text
            change_identity(session, study, verdict.identity, node.now())
        if held:
            session.flush()  # comparing pixels takes long, and PostgreSQL ends a writer that falls silent
    if study.patient != patient:
        conflicts.let_in_own(session, study)
    return is_changed


def _judge(
    node: Node, study: StudyRow, held: InstanceRow | None, arrival: Arrival, source: Source
) -> _Verdict:
    own, instance = study.identity, arrival.instance
    if arrival.damage:
        return _Verdict(own, arrival.damage)
    stated, twin = stated_identity(instance), readable(node, held)
    if arrival.is_only_text:  # it corrects nothing, since that would revise the node's own report
        is_own = own.was_of(stated.patient) or not own.patient.conflicts_with(stated.patient)
        return _Verdict(own, None if is_own else other_patient(own.patient, instance))
    objection = other_pixels(twin, instance)
    was_purged = study.purged_series and any(one["series_uid"] == instance.series_uid for one in study.series)
    is_same_scan = bool(held or was_purged) and not objection
    if source == Source.CRAWLED:  # an archive's index is newer than the headers of its files
        identity = own if own.was_of(stated.patient) else own.after_new_image(stated)
    elif is_same_scan:
        identity = own.after_same_image(stated, stated_identity(twin) if twin else own)
    else:
        identity = own.after_new_image(stated)
    if identity is None and objection not in conflicts.DAMAGE:
        return _Verdict(own, other_patient(own.patient, instance), is_same_scan)
    return _Verdict(identity or own, objection)


def _set_aside(
    node: Node, session: Session, study: StudyRow, row: InstanceRow, instance: Instance, verdict: _Verdict
) -> None:
    assert verdict.objection
    log.warning("Study %d: an instance was set aside: %s.", study.id, verdict.objection)
    conflicts.set_aside(study, row, verdict.objection)
    if verdict.objection not in conflicts.DAMAGE:
        conflicts.note_conflict(
            session, study, row, stated_identity(instance), is_same_scan=verdict.is_same_scan
        )
    if verdict.is_same_scan:  # a report that is waiting is now held
        come_to_rest(session, study, Event.DELIVERY_CHANGED, node.now())


def _locate(row: InstanceRow, name: str, record: Record) -> None:
    row.file, row.checksum = name, record.checksum
    row.offset, row.length = record.extent.offset, record.extent.length
