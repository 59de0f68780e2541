"""Stores what a reader says of a case: its label, and whether a match is similar."""

from dataclasses import dataclass

from cbir_node.errors import Refused
from cbir_node.services.access import audit
from cbir_node.services.access.audit import Actor
from cbir_node.services.node import Node
from cbir_node.services.search.similar_cases import require_case
from cbir_node.store.database import Session
from cbir_node.store.queries import labels, verdicts
from cbir_node.store.queries.cases import Shelf
from cbir_node.store.tables.cases import CaseRow


@dataclass(frozen=True, slots=True)
class Seen:
    """A case as the reader's page showed it."""

    label: str | None
    finding_id: str | None
    """Its main lesion, if the page says."""


def set_label(node: Node, actor: Actor, key: str, category: str | None, seen: Seen | None = None) -> None:
    """Set or clear a case's label. With `seen`, refuse if the case has changed since the reader saw it."""
    with node.database.writing() as session:
        row = _standing(session, key)
        if category and category not in (categories := node.settings.labels.of(row.analysis, row.body_part)):
            raise Refused(f"The label must be one of labels.{row.analysis}: {', '.join(categories)}.")
        if seen and seen.finding_id and seen.finding_id != row.main_lesion_id:
            raise Refused("A newer analysis has changed that case's main finding, so nothing was stored.")
        if seen and row.label not in (seen.label, category):
            now = f'labelled this case "{row.label}"' if row.label else "cleared this case's label"
            raise Refused(
                f"Someone else has just {now}, so yours was not stored. Choose again to replace it."
            )
        detail = f"{row.label or 'none'} to {category or 'none'}"
        labels.set_label(session, row, category)
        audit.note(node, session, actor, "set a label", row.study_ids, detail=detail)


def give_feedback(node: Node, actor: Actor, key: str, match_key: str, is_similar: bool | None) -> None:
    """Store a reader's verdict on a match. None takes it back."""
    with node.database.writing() as session:
        query, match = _standing(session, key), _standing(session, match_key)
        if query.id == match.id or Shelf.of(query) != Shelf.of(match):
            raise Refused("Feedback is about two different cases that can be compared with each other.")
        verdicts.set_verdict(session, query, match, actor.name, is_similar)
        verdict = {True: "similar", False: "not similar", None: "taken back"}[is_similar]
        audit.note(node, session, actor, "gave feedback", [query.study_id, match.study_id], detail=verdict)


def _standing(session: Session, key: str) -> CaseRow:
    row = require_case(session, key)
    if not row.is_current or row.is_in_pair:
        raise Refused("A newer analysis has replaced that case. Load the page again.")
    return row
