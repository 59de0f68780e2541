"""Enters reports and results in the history. Each is held once, in the version that stands."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cbir_node.domain.history import Entry, Status, is_linked, may_be, supersedes, tidy
from cbir_node.domain.patient import Patient
from cbir_node.services.access import audit
from cbir_node.services.hashes import keyed_hash
from cbir_node.services.intake.do_not_fetch import without_forgotten
from cbir_node.services.node import Node
from cbir_node.store.database import Session
from cbir_node.store.queries import history, studies
from cbir_node.store.tables.history import HistoryRow
from cbir_node.store.tables.studies import StudyRow

log = logging.getLogger(__name__)

_MOST_SHORT = 200
"""Letters of a title, a code or a name, and codes of one entry."""
_MOST_VERSIONS = 100
_FOR_GOOD = 1e12
"""Later than any date, as when a document that has a successor was withdrawn."""


class _Named(NamedTuple):
    uid: str
    patient: Patient


def keep_document(node: Node, session: Session, study: StudyRow, entry: Entry) -> None:
    """Enter a report that came inside a study."""
    withdrawn = replace(entry, status=Status.WITHDRAWN, issued_at=_FOR_GOOD)
    for one in (entry, *(replace(withdrawn, name=name) for name in entry.replaces[:_MOST_VERSIONS])):
        key = keyed_hash(node, *one.name)
        row = next(iter(history.by_keys(session, [key])), None) or _new_row(key, Patient(), study.id)
        if _update(node, row, one):
            session.add(row)
            log.info("Study %d: a written report was entered in the history.", study.id)


def keep_results(node: Node, session: Session, entries: Sequence[Entry], actor: audit.Actor) -> int:
    """Enter results that state their patient, but for forgotten patients. Returns how many were news."""
    keys = [keyed_hash(node, *entry.name) for entry in entries]
    held = defaultdict(list)
    for row in history.by_keys(session, keys):
        held[row.key].append(row)
    holders = history.patients(session, {one.id for entry in entries for one in entry.patients})
    changed, concerned = 0, set[int]()
    for key, entry in zip(keys, entries, strict=True):
        own = [
            study_id
            for one in entry.patients
            for study_id, holder in holders[one.id].items()
            if is_linked(one, holder)
        ]
        if not _is_forgotten(node, session, entry, own) and _keep(node, session, key, entry, held[key]):
            changed += 1
            concerned.update(own[-1:])
    if concerned:
        audit.note(node, session, actor, "added to the history", concerned)
    return changed


def _keep(node: Node, session: Session, key: str, entry: Entry, held: list[HistoryRow]) -> bool:
    own = [row for row in held if any(may_be(one, row.patient) for one in entry.patients)]
    unheld = [one for one in entry.patients if not any(may_be(one, row.patient) for row in own)]
    rows = [*own, *(_new_row(key, one, None) for one in unheld)]
    updated = [row for row in rows if _update(node, row, entry)]
    if updated and entry.status >= Status.CORRECTED:  # it may have been sent for the wrong patient at first
        for row in held:
            if row not in own:
                _update(node, row, replace(entry, status=Status.WITHDRAWN))
    held.extend(row for row in updated if row not in own)
    session.add_all(updated)
    return bool(updated)


def _is_forgotten(node: Node, session: Session, entry: Entry, own: Sequence[int]) -> bool:
    """Tell whether its patient or its study was forgotten, and has not been sent to the node since."""
    named = [] if own else [_Named("", one) for one in entry.patients]
    named += [_Named(key, Patient()) for key in entry.study_keys if key.count(".") > 2]
    welcome = without_forgotten(node, session, named) if named else []
    return any(one not in welcome and not studies.by_uid(session, one.uid) for one in named)


def _new_row(key: str, patient: Patient, study_id: int | None) -> HistoryRow:
    stated = (patient.id, patient.issuer, patient.name, patient.birth_date, patient.sex)
    columns = zip(("patient_id", "issuer", "name", "birth_date", "sex"), stated, strict=True)
    short = {name: tidy(value, _MOST_SHORT) for name, value in columns}
    return HistoryRow(key=key, study_id=study_id, versions=[], **short)


def _update(node: Node, row: HistoryRow, entry: Entry) -> bool:
    """Write a version into a row, unless it is a repeat or is older than what the row holds."""
    is_withdrawn = entry.status == Status.WITHDRAWN
    content = {
        "kind": entry.kind,
        "day": entry.day,
        "status": entry.status,
        "title": "" if is_withdrawn else tidy(entry.title, _MOST_SHORT),
        "text": "" if is_withdrawn else tidy(entry.text),
    } | {
        name: [] if is_withdrawn else [tidy(one, _MOST_SHORT) for one in getattr(entry, name)[:_MOST_SHORT]]
        for name in ("study_keys", "codes", "sites")
    }
    issued = entry.issued_at if entry.is_issue_stated else None
    version = keyed_hash(
        node, repr((entry.status.value, content["text"], content["codes"], issued, entry.day))
    )
    if row.versions:
        is_later = supersedes((entry.issued_at, entry.status), (row.issued_at, Status(row.status)))
        if version in row.versions or not is_later:
            return False
        row.issued_at = max(row.issued_at, entry.issued_at) if entry.is_issue_stated else row.issued_at
        if all(getattr(row, name) == value for name, value in content.items()):
            return False
    for name, value in content.items():
        setattr(row, name, value)
    row.versions, row.issued_at = [*row.versions[-_MOST_VERSIONS:], version], entry.issued_at
    row.received_at, row.kept_at, row.is_new = node.now(), None, True
    return True
