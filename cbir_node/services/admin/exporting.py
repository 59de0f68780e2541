"""Writes a study's retained DICOM, or its report, as ordinary files."""

import hashlib
import re
from pathlib import Path

from cbir_node.domain.states import UNFINISHED
from cbir_node.errors import Refused
from cbir_node.services.node import Node
from cbir_node.services.search.study_keys import find_studies
from cbir_node.store.queries import outbox, studies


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
        found = find_studies(session, typed)
        reports = outbox.current_reports(session, [study.id for study in found])
        files = {
            f"{row.modality}.{row.uid}.dcm": outbox.content(row)
            for report in reports.values()
            for row in report.objects
        }
    if not files and any(study.state in UNFINISHED for study in found):
        raise Refused("That study is not finished yet. `status` shows what it waits for.")
    if not files:
        raise Refused("That study has no report. Only an eligible study that the PACS sent gets one.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return len(files)


def _safe(uid: str) -> str:
    """Make a safe file name from a UID.

    A UID comes from a header, so it is used as it is only if it is nothing but a UID. Otherwise it is hashed.
    """
    return uid if re.fullmatch(r"[0-9][0-9.]{0,63}", uid) else hashlib.sha256(uid.encode()).hexdigest()[:32]
