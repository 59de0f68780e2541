"""What an administrator watches: the queue, the outbox, the conflicts and the failures."""

from collections.abc import Sequence
from dataclasses import dataclass

from cbir_node.domain.states import State
from cbir_node.services.access import audit
from cbir_node.services.intake.queue import ANALYZE
from cbir_node.services.node import Node
from cbir_node.store.queries import backlog, conflicts, labels, studies, study_lists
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
            *backlog.jobs(session, ANALYZE, _MOST_ROWS),
            backlog.count_kept_reports(session),
            *backlog.undelivered(session, _MOST_ROWS),
            study_lists.rows(session, study_lists.ids(session, Selection(State.FAILED), 0, _MOST_ROWS)),
            *labels.unplaced(session, _MOST_UNPLACED),
            conflicts.count_open(session),
            conflicts.open_ones(session, _MOST_ROWS),
        )
    shown = [*(study for _, study in (*now.jobs, *now.undelivered, *now.unplaced)), *now.failed]
    shown += [conflict.study for conflict in now.conflicts]
    audit.saw(node, actor, {audit.LISTED: {study.id for study in shown}})
    return now
