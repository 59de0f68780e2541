"""Who saw or changed which patient's data. An entry is on disk before the data leave the node."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time

from cbir_node.errors import Refused
from cbir_node.services.hashes import patient_hash
from cbir_node.services.node import Node
from cbir_node.spreadsheets import csv_lines
from cbir_node.store.database import Session
from cbir_node.store.queries import audit
from cbir_node.store.tables.readers import AuditRow

OPENED, LISTED, MATCHED, IMAGES = "opened the study", "saw it listed", "saw it as a match", "saw its images"

_SAME_LOOK_S = 300
_COLUMNS = (
    *("time", "user", "address", "action", "detail"),
    *("patient_id", "issuer", "accession", "study_uid", "log_id", "patient_hash"),
)


@dataclass(frozen=True, slots=True)
class Actor:
    name: str
    address: str


def note(
    node: Node,
    session: Session,
    actor: Actor,
    action: str,
    study_ids: Collection[int] = (),
    *,
    detail: str = "",
) -> None:
    """Add an action to the audit trail, with one entry for each study.

    Call it in the transaction of the change itself. `detail` must hold nothing from a header.
    """
    entry = {
        "at": node.now(),
        "actor": actor.name,
        "address": actor.address,
        "action": action,
        "detail": detail,
    }
    session.add_all(
        AuditRow(
            **entry, study_id=study_id, patient_hash=patient_hash(node, patient_id) if patient_id else None
        )
        for study_id, patient_id in audit.patient_ids(session, study_ids).items()
    )
    if not study_ids:
        session.add(AuditRow(**entry))


def saw(node: Node, actor: Actor, looks: Mapping[str, Collection[int]]) -> None:
    """Enter in the audit trail the studies that an actor looked at, given by action.

    A look that is repeated within five minutes is entered once.
    """
    study_ids = {study_id for ids in looks.values() for study_id in ids}
    with node.database.reading() as session:
        known = audit.noted(session, actor.name, actor.address, study_ids, node.now() - _SAME_LOOK_S)
    new = {action: [one for one in ids if (action, one) not in known] for action, ids in looks.items()}
    if any(new.values()):
        with node.database.writing() as session:
            for action in filter(new.get, new):
                note(node, session, actor, action, new[action])


def export(
    node: Node, by: Actor, since: date | None, until: date | None, *, actor: str = "", patient_id: str = ""
) -> Iterator[str]:
    """Give the trail as CSV, the oldest entry first. Days are the node's own, and both are included."""
    if since and until and since > until:
        raise Refused(f"The first day, {since}, lies after the last, {until}.")
    with node.database.writing() as session:
        note(node, session, by, "exported the audit trail")
    span = (_moment(since, time.min) if since else 0, _moment(until, time.max) if until else math.inf)
    of_patient = patient_hash(node, patient_id) if patient_id.strip() else None
    return _lines(node, span, actor.strip(), of_patient)


def _lines(node: Node, span: tuple[float, float], actor: str, of_patient: str | None) -> Iterator[str]:
    yield csv_lines([_COLUMNS])
    after = 0
    while True:
        with node.database.reading() as session:
            page = audit.page(session, after, span, actor, of_patient)
        if not page:
            return
        yield csv_lines((_stamp(at), *rest) for _, at, *rest in page)
        after = page[-1].id


def _moment(day: date, clock: time) -> float:
    return datetime.combine(min(max(day, date(1971, 1, 1)), date(9000, 1, 1)), clock).timestamp()


def _stamp(moment: float) -> str:
    return datetime.fromtimestamp(moment).astimezone().isoformat(timespec="seconds")
