"""Discards the labels and verdicts that an upgrade could not give to one finding."""

from cbir_node.errors import NotFound
from cbir_node.services.access import audit
from cbir_node.services.node import Node
from cbir_node.store.tables.readers import UnplacedRow


def discard(node: Node, actor: audit.Actor, unplaced_id: int) -> None:
    """Delete an unplaced label or verdict, once it has been given again or is of no use."""
    with node.database.writing() as session:
        if (row := session.get(UnplacedRow, unplaced_id)) is None:
            raise NotFound("That entry is gone already.")
        session.delete(row)
        audit.note(node, session, actor, "discarded an unplaced label or verdict", [row.study_id])
