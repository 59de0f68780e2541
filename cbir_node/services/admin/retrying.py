"""Tries a study again: its delivery, its analysis or its fetch."""

from contextlib import suppress

from cbir_node.domain.states import UNFINISHED, Delivery, Event, State
from cbir_node.errors import Refused
from cbir_node.services.access import audit
from cbir_node.services.archive.requests import fetch_again
from cbir_node.services.intake.queue import analyze_again
from cbir_node.services.node import Node
from cbir_node.services.search.study_keys import find_studies, require_study
from cbir_node.services.states import come_to_rest
from cbir_node.store.database import Session, in_turns
from cbir_node.store.queries import backlog, outbox, studies, study_lists
from cbir_node.store.tables.studies import StudyRow

_STUDIES_A_TURN = 25


def retry(node: Node, typed: str | None) -> list[str]:
    """Send a report again if it has not arrived, or else analyze again.

    Without a key it takes every study that has failed, or of whose report the PACS refused a part.
    Returns a line for each study. One that cannot be retried is named, and holds up no other.
    """
    lines, refused = [], 0
    with node.database.reading() as session:
        study_ids = [
            one.id for one in (_troubled(session) if typed is None else find_studies(session, typed))
        ]
    for some in in_turns(study_ids, _STUDIES_A_TURN):
        with node.database.writing() as session:
            for study in study_lists.rows(session, some):
                try:
                    lines.append(f"{study.uid}: {_retry_study(node, session, study)}")
                except Refused as refusal:
                    lines.append(f"{study.uid}: not retried. {refusal}")
                    refused += 1
    if lines and refused == len(lines):
        raise Refused("\n".join(lines))
    return lines


def retry_by_id(node: Node, actor: audit.Actor, study_id: int) -> str:
    """Retry one study for an administrator, and say what will happen."""
    with node.database.writing() as session:
        outcome = _retry_study(node, session, require_study(session, study_id))
        audit.note(node, session, actor, "retried the study", [study_id])
    return outcome


def send_kept_reports(node: Node, actor: audit.Actor) -> int:
    """Put the reports that were made while no peer was set into the outbox, and count them."""
    if not node.settings.reports.send_to:
        raise Refused("There is no peer to send them to, because reports.send_to is not set.")
    with node.database.reading() as session:
        study_ids = backlog.with_kept_report(session)
    count = 0
    for some in in_turns(study_ids, _STUDIES_A_TURN):
        with node.database.writing() as session:
            for study in study_lists.rows(session, some):
                with suppress(Refused):  # it has been sent and purged meanwhile
                    _retry_study(node, session, study)
                    audit.note(node, session, actor, "retried the study", [study.id])
                    count += 1
    return count


def _retry_study(node: Node, session: Session, study: StudyRow) -> str:
    if fetch_again(session, study, node.now()):
        return "it will be fetched again."
    report = next(iter(outbox.reports(session, study.id)), None)
    if report and report.is_outdated:
        analyze_again(session, study, node.now())
        return "its report will be made again."
    unsent = [row for row in report.objects if row.delivery != Delivery.SENT] if report else []
    if unsent and node.settings.reports.send_to:
        for row in unsent:
            row.delivery, row.problem, row.attempts, row.refusals = Delivery.WAITING, None, 0, 0
            row.due_at, row.wait_s = node.now(), 0
        come_to_rest(session, study, Event.DELIVERY_CHANGED, node.now())
        if study.state not in (*UNFINISHED, State.FAILED) or not study.is_retained:
            return "its report will be sent again."
    if not study.is_retained:
        raise Refused("Its DICOM is no longer retained. Send or index it again.")
    analyze_again(session, study, node.now())
    return "queued for analysis."


def _troubled(session: Session) -> list[StudyRow]:
    failed = [study for page in studies.newest(session, [State.FAILED]) for study in page]
    return list(dict.fromkeys([*failed, *outbox.with_refused_objects(session)]))
