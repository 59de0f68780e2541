"""What an administrator does to a study: trying it again, and taking it out as files."""

import hashlib
import re
from pathlib import Path

from cbir_node.errors import Refused
from cbir_node.services.crawl.requests import fetch_again
from cbir_node.services.node import Node
from cbir_node.services.queue import queue_analysis
from cbir_node.services.records import find_studies
from cbir_node.services.states import settle_state
from cbir_node.store import jobs, outbox, studies
from cbir_node.store.database import Session
from cbir_node.store.spool import Source
from cbir_node.store.tables import UNFINISHED, Delivery, State, StudyRow


def retry(node: Node, typed: str | None) -> list[str]:
    """Send a report again if it has not arrived, or else analyze again. Without a key: every failed study."""
    with node.database.writing() as session:
        failed = (study for page in studies.newest(session, [State.FAILED]) for study in page)
        chosen = list(failed) if typed is None else find_studies(session, typed)
        return [f"{study.uid}: {retry_study(node, session, study)}" for study in chosen]


def retry_study(node: Node, session: Session, study: StudyRow) -> str:
    if fetch_again(session, study, node.now()):
        return "it will be fetched again."
    report = next(iter(outbox.reports(session, study.id)), None)
    unsent = [row for row in report.objects if row.delivery != Delivery.SENT] if report else []
    can_resend = bool(unsent and node.settings.reports.send_to)
    for row in unsent if can_resend else ():
        row.delivery, row.due_at, row.attempts, row.refusals, row.problem = (
            Delivery.WAITING,
            node.now(),
            0,
            0,
            None,
        )
    is_settled = study.state not in (*UNFINISHED, State.FAILED)
    if can_resend and (is_settled or not study.is_retained):
        settle_state(session, study.id, node.now())
        return "its report will be sent again."
    if not study.is_retained:
        raise Refused(f"The DICOM of study {study.uid} is no longer retained. Send or index it again.")
    priority = jobs.Priority.SENT if study.source == Source.SENT else jobs.Priority.REQUESTED
    queue_analysis(session, study, priority, node.now())
    return "queued for analysis."


def export(node: Node, typed: str, folder: Path) -> int:
    """Write the retained DICOM as ordinary files. Returns how many."""
    with node.database.reading() as session:
        found = [study for study in find_studies(session, typed) if study.is_retained]
        rows = {study.id: studies.instances(session, study.id) for study in found}
    if not found:
        raise Refused("That study's DICOM is no longer retained. The PACS has the original.")
    count = 0
    for study in found:
        for row in rows[study.id]:
            record = row.record(node.spool)
            if not record.is_intact():
                raise Refused(f"Instance {row.uid} is damaged on the node's disk, or has just been deleted.")
            # What was set aside may be another patient's, and may share a UID with an admitted instance.
            place = ("set-aside", f"{row.id}") if row.set_aside else (_safe(row.series_uid), _safe(row.uid))
            path = folder / _safe(study.uid) / place[0] / f"{place[1]}.dcm"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(record.extent.read())
            count += 1
    return count


def export_reports(node: Node, typed: str, folder: Path) -> int:
    """Write the current SR and page of each study, whether or not they were sent. Returns how many files."""
    with node.database.reading() as session:
        reports = outbox.current_reports(session, [study.id for study in find_studies(session, typed)])
        files = {
            f"{row.modality}.{row.uid}.dcm": outbox.content(row)
            for report in reports.values()
            for row in report.objects
        }
    if not files:
        raise Refused("That study has no report. Only an eligible study that the PACS sent gets one.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return len(files)


def _safe(uid: str) -> str:
    """A UID comes from a header, so it becomes a file name only if it is nothing but a UID."""
    return uid if re.fullmatch(r"[0-9][0-9.]{0,63}", uid) else hashlib.sha256(uid.encode()).hexdigest()[:32]
