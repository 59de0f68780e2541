"""From the spool to the catalog, and from there to the queue once a study has settled."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

from cbir_node.dicom.files.instances import Instance
from cbir_node.dicom.volumes.arrival import order_priorities, study_facts
from cbir_node.domain.reasons import Code, because
from cbir_node.domain.states import Event, State
from cbir_node.errors import Refused
from cbir_node.services.intake.admitting import Arrival, admit, parse
from cbir_node.services.intake.completeness import set_wait
from cbir_node.services.intake.conflicts import adopt_set_aside
from cbir_node.services.intake.do_not_fetch import is_forgotten
from cbir_node.services.intake.history_entries import keep_document
from cbir_node.services.intake.own_moves import true_source
from cbir_node.services.intake.queue import cancel_analysis, hurry, queue_analysis
from cbir_node.services.node import Node
from cbir_node.services.states import change_state
from cbir_node.store.database import Session
from cbir_node.store.files.spool import Reading, Source
from cbir_node.store.queries import archive_studies, studies
from cbir_node.store.tables.jobs import Priority
from cbir_node.store.tables.studies import SpoolFileRow, StudyRow

log = logging.getLogger(__name__)

_BATCH = 100
_DOCUMENTS = ("SR", "PR", "SEG", "RTSTRUCT")
_IN_WORK = (State.QUEUED, State.ANALYZING)
_URGENCIES = {"STAT": Priority.URGENT, "HIGH": Priority.HIGH}


def recover(node: Node) -> None:
    """Announce every file that a crash left uncatalogued."""
    adopt_set_aside(node)
    with node.database.reading() as session:
        done = studies.final_spool_files(session)
    for name in node.spool.names():
        if name not in done:
            node.spool.announce(name)


def catalog_all(node: Node) -> None:
    """Catalog every announced file now. A file that cannot be read is left to the clerk, who reports it."""
    for name in node.spool.announced():
        with suppress(OSError, Refused):
            catalog(node, name)


def is_being_sent(study: StudyRow) -> bool:
    """Tell whether the PACS is sending the study, so that only its silence tells when it is whole."""
    return (
        study.source == Source.SENT
        and study.state == State.RECEIVING
        and study.settles_at is not None
        and study.reason != because(Code.BEING_READ)
    )


def catalog(node: Node, name: str) -> int | None:
    """Enter a spool file's new records. Returns its study's id, if it has a record."""
    while True:
        with node.database.reading() as session:
            known = studies.spool_file(session, name)
        study_id, start = (known.study_id, known.catalogued_bytes) if known else (None, 0)
        if (known and known.is_final) or not node.spool.path(name).exists():
            node.spool.retire(name)
            return study_id
        reading = node.spool.read(name, start, _BATCH)
        if not reading.records and not reading.is_final:
            return study_id
        if not reading.records and not known:
            node.spool.delete(name)
            return None
        arrivals = [parse(record) for record in reading.records]
        with node.database.writing() as session:
            file = studies.spool_file(session, name)
            if not file and not _is_welcome(node, session, name, reading.source, arrivals):
                node.spool.delete(name)
                return None
            if (file.catalogued_bytes if file else 0) == start:  # or else another process was quicker
                study_id = _enter(node, session, file, name, reading, arrivals)
        if not reading.is_final and len(reading.records) < _BATCH:
            return study_id


def queue_settled(node: Node) -> bool:
    """Queue the studies whose wait is over. Returns whether there were any."""
    with node.database.reading() as session:
        if not studies.settled(session, node.now()):
            return False
    with node.database.writing() as session:
        for study in studies.settled(session, node.now()):
            if study.source == Source.SENT:
                queue_analysis(session, study, Priority.SENT, node.now())
            elif archive_studies.was_fetched(session, study.uid):  # more came than the archive had counted
                queue_analysis(session, study, Priority.ARCHIVE, node.now())
            else:
                change_state(study, Event.GAVE_UP, node.now(), because(Code.READING_INTERRUPTED))
    return True


def _is_welcome(node: Node, session: Session, name: str, source: Source, arrivals: Sequence[Arrival]) -> bool:
    """Tell whether to catalog a new file: not if it is deleted, or was fetched for a forgotten patient."""
    if not node.spool.path(name).exists():
        return False
    first = arrivals[0].instance
    return source != Source.CRAWLED or not is_forgotten(node, session, first.study_uid, first.patient)


def _enter(
    node: Node,
    session: Session,
    file: SpoolFileRow | None,
    name: str,
    reading: Reading,
    arrivals: Sequence[Arrival],
) -> int:
    instances = [arrival.instance for arrival in arrivals]
    study = studies.require(session, file.study_id) if file else None
    study_uid = study.uid if study else instances[0].study_uid
    source = true_source(session, study_uid, name, reading.source, instances, node.now())
    study = study or _study_of(node, session, instances[0], source)
    file = file or SpoolFileRow(study_id=study.id, name=name)
    session.add(file)
    file.is_final, study.is_retained = reading.is_final, True
    if arrivals:
        file.catalogued_bytes = arrivals[-1].record.end
    is_awaited = is_being_sent(study) or (study.source == Source.SENT and study.state in _IN_WORK)
    # A report is no reason to analyze a study. Whether fetched marks are one, the fetch decides.
    has_images = not all(
        one.is_only_text or (source == Source.CRAWLED and one.instance.modality in _DOCUMENTS)
        for one in arrivals
    )
    had_no_images = study.state == State.NOT_ELIGIBLE and study.refusal == because(Code.NO_IMAGES)
    if has_images and had_no_images and not archive_studies.is_forced(session, study.uid):
        study.source = source  # only its report had come. A fetch is forced for marks, which want a report.
    is_changed = admit(node, session, study, name, arrivals, source) and has_images
    if is_changed and not (study.age_years and study.description):  # what came first may state neither
        own = (one for one in instances[:1] if not study.patient.conflicts_with(one.patient))
        for facts in map(study_facts, own):
            study.age_years = facts.age_years if study.age_years is None else study.age_years
            study.description = study.description or facts.description
    for one in arrivals:
        if one.report and not study.patient.conflicts_with(one.instance.patient):
            keep_document(node, session, study, one.report)
    is_newly_sent = has_images and source == Source.SENT and study.source != Source.SENT
    if is_newly_sent:
        study.source, study.was_proven_complete = Source.SENT, False
    if is_changed or is_newly_sent or (has_images and study.state == State.FAILED):
        cancel_analysis(session, study.id)  # whatever it finds would be stale
        change_state(study, Event.IMAGES_CAME, node.now())
    if study.state == State.RECEIVING and (source == study.source == Source.SENT or is_awaited):
        set_wait(node, session, study, is_final=reading.is_final)
        _note_urgency(session, study, instances)
    elif study.state == State.RECEIVING:  # whoever brings it knows when it is whole, and queues it then
        is_late = archive_studies.was_fetched(session, study.uid)
        wait_s = node.settings.listener.quiet_seconds if is_late else 3600
        study.settles_at = node.now() + wait_s
        change_state(study, Event.WAIT_CHANGED, node.now(), because(Code.BEING_READ))
    return study.id


def new_study(instance: Instance, source: Source, now: float) -> StudyRow:
    study = StudyRow(
        uid=instance.study_uid,
        source=source,
        state=State.RECEIVING,
        changed_at=now,
        **asdict(study_facts(instance)),
    )
    study.patient, study.series, study.results, study.notes = instance.patient, [], [], []
    return study


def _study_of(node: Node, session: Session, instance: Instance, source: Source) -> StudyRow:
    if study := studies.by_uid(session, instance.study_uid):
        return study
    study = new_study(instance, source, node.now())
    session.add(study)
    session.flush()
    log.info("Study %d is arriving.", study.id)
    return study


def _note_urgency(session: Session, study: StudyRow, instances: Sequence[Instance]) -> None:
    stated = set[str]().union(*map(order_priorities, {one.series_uid: one for one in instances}.values()))
    for word in stated & _URGENCIES.keys():
        hurry(session, study, _URGENCIES[word])
