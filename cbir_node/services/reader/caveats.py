"""Tells a reader how far the labels in a list can be trusted."""

from collections.abc import Sequence

from cbir_node.domain.lists import ANY_LABEL, SHAPED_BY_LABELS
from cbir_node.retrieval.trust import LONGEST, trust
from cbir_node.services.node import Node
from cbir_node.services.search.filters import Filters
from cbir_node.services.search.similar_cases import Found
from cbir_node.store.queries import evaluations


def caveats(node: Node, search: Found, shown: int, filters: Filters) -> list[str]:
    """Return the sentences that go with the first `shown` matches of a search."""
    categories = node.settings.labels.of(search.shelf.analysis)
    labels = [match.case.label for match in search.matches[:shown] if match.case.label in categories]
    said = [_trust(node, search, labels, filters)] if labels else []
    return [*said, SHAPED_BY_LABELS] if search.shaped_by_labels and search.matches else said


def _trust(node: Node, search: Found, labels: Sequence[str], filters: Filters) -> str:
    if filters and filters != Filters(label=ANY_LABEL):
        return "How far the labels of a filtered list can be trusted is not known."
    with node.database.reading() as session:
        tally = evaluations.tally_of(session, search.shelf.analysis, search.model_version)
    if tally is None:
        return "How far these labels can be trusted has not been measured at this site yet."
    opening = f"Of the first {LONGEST} labelled matches: " if len(labels) > LONGEST else ""
    return opening + trust(tally, labels[:LONGEST]).sentence
