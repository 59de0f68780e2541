"""What an administrator watches: the queue, the outbox, the conflicts and the failures."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from cbir_node.domain.states import State
from cbir_node.errors import NotFound, Refused
from cbir_node.services.access import audit
from cbir_node.services.admin.retrying import STUDIES_A_TURN, retry_study
from cbir_node.services.intake.queue import ANALYZE
from cbir_node.services.node import Node
from cbir_node.services.search.study_keys import require_study
from cbir_node.store.database import in_turns
from cbir_node.store.queries import conflicts, labels, overview, studies, study_lists
from cbir_node.store.queries.study_lists import Selection
from cbir_node.store.tables.jobs import JobRow
from cbir_node.store.tables.readers import UnplacedRow
from cbir_node.store.tables.reports import ReportObjectRow
from cbir_node.store.tables.studies import ConflictRow, StudyRow

_MOST_ROWS = 25
_MOST_UNPLACED = 200


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    """The state of the queue, the outbox and the failures. Each list is cut short, and its count is not."""

    states: dict[str, int]
    job_count: int
    jobs: Sequence[tuple[JobRow, StudyRow]]
    kept_count: int
    undelivered_count: int
    undelivered: Sequence[tuple[ReportObjectRow, StudyRow]]
    failed: Sequence[StudyRow]
    unplaced_count: int
    unplaced: Sequence[tuple[UnplacedRow, StudyRow]]
    conflict_count: int
    conflicts: Sequence[ConflictRow]


def operation(node: Node, actor: audit.Actor) -> Operation:
    with node.database.reading() as session:
        now = Operation(
            studies.count_by_state(session),
            *overview.jobs(session, ANALYZE, _MOST_ROWS),
            len(overview.with_kept_report(session)),
            *overview.undelivered(session, _MOST_ROWS),
            study_lists.rows(session, study_lists.ids(session, Selection(State.FAILED), 0, _MOST_ROWS)),
            *labels.unplaced(session, _MOST_UNPLACED),
            conflicts.count_open(session),
            conflicts.open_ones(session, _MOST_ROWS),
        )
    shown = [*(study for _, study in (*now.jobs, *now.undelivered, *now.unplaced)), *now.failed]
    shown += [conflict.study for conflict in now.conflicts]
    audit.saw(node, actor, {audit.LISTED: {study.id for study in shown}})
    return now


def discard_unplaced(node: Node, actor: audit.Actor, unplaced_id: int) -> None:
    """Delete an unplaced label or verdict, once it has been given again or is of no use."""
    with node.database.writing() as session:
        if (row := session.get(UnplacedRow, unplaced_id)) is None:
            raise NotFound("That entry is gone already.")
        session.delete(row)
        audit.note(node, session, actor, "discarded an unplaced label or verdict", [row.study_id])


def retry(node: Node, actor: audit.Actor, study_id: int) -> str:
    with node.database.writing() as session:
        outcome = retry_study(node, session, require_study(session, study_id))
        audit.note(node, session, actor, "retried the study", [study_id])
    return outcome


def send_kept_reports(node: Node, actor: audit.Actor) -> int:
    """Put the reports that were made while no peer was set into the outbox, and count them."""
    if not node.settings.reports.send_to:
        raise Refused("There is no peer to send them to, because reports.send_to is not set.")
    with node.database.reading() as session:
        study_ids = overview.with_kept_report(session)
    count = 0
    for some in in_turns(study_ids, STUDIES_A_TURN):
        with node.database.writing() as session:
            for study in study_lists.rows(session, some):
                with suppress(Refused):  # it has been sent and purged meanwhile
                    retry_study(node, session, study)
                    audit.note(node, session, actor, "retried the study", [study.id])
                    count += 1
    return count
