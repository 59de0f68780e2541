"""Uses a sent study's quiet time: its analysis begins while the node still waits for more images."""

from collections.abc import Sequence

from cbir_node.services.intake.cataloging import is_being_sent
from cbir_node.services.intake.queue import EARLY
from cbir_node.services.node import Node
from cbir_node.store.database import Session
from cbir_node.store.queries import jobs, studies
from cbir_node.store.tables.jobs import Priority
from cbir_node.store.tables.studies import StudyRow

_SILENT_SHARE = 0.25
"""Of the quiet time. Shorter pauses are common between series, and work begun in them would be wasted."""
_LONGEST_LEAD_S = 60
"""A worker holds the result in memory until the wait is over."""


def quiet_studies(node: Node) -> Sequence[StudyRow]:
    """List the sent studies whose wait will soon be over unless more comes."""
    with node.database.reading() as session:
        return _quiet(node, session)


def queue_early(node: Node, quiet: Sequence[StudyRow]) -> bool:
    """Queue an early analysis for those that have been silent long enough. Returns whether there were any."""
    with node.database.reading() as session:
        if not _ready(node, session, quiet):
            return False
    with node.database.writing() as session:
        for study in _ready(node, session, _quiet(node, session)):
            jobs.enqueue(session, EARLY, study.id, Priority.EARLY, node.now())
    return True


def _quiet(node: Node, session: Session) -> list[StudyRow]:
    return list(filter(is_being_sent, studies.falling_quiet(session, node.now() + _LONGEST_LEAD_S)))


def _ready(node: Node, session: Session, quiet: Sequence[StudyRow]) -> list[StudyRow]:
    silent_since = node.now() - _SILENT_SHARE * node.settings.listener.quiet_seconds
    return [one for one in quiet if one.changed_at <= silent_since and not jobs.find(session, EARLY, one.id)]
