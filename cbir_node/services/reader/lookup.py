"""A study's similar cases in today's index."""

import logging
from collections.abc import Sequence

from cbir_node.errors import Refused, Unavailable
from cbir_node.services.access import audit
from cbir_node.services.node import Node
from cbir_node.services.search.filters import Filters
from cbir_node.services.search.records import Record, records_of
from cbir_node.services.search.similar_cases import search_study
from cbir_node.services.search.study_keys import Keys, find_studies, studies_like, studies_with
from cbir_node.store.queries import cases, studies
from cbir_node.store.tables.studies import StudyRow

log = logging.getLogger(__name__)


def similar_records(node: Node, typed: str) -> list[Record]:
    with node.database.reading() as session:
        found = find_studies(session, typed)
    return todays_records(node, found)


def candidates(node: Node, actor: audit.Actor, keys: Keys, *, is_typed: bool = False) -> Sequence[StudyRow]:
    """Find the studies that have these keys. What a person typed is also tried in other spellings."""
    with node.database.reading() as session:
        found = studies_with(session, keys) or (studies_like(session, keys) if is_typed else [])
    if len(found) > 1:
        audit.saw(node, actor, {audit.LISTED: [study.id for study in found]})
    return found


def todays_records(
    node: Node, found: Sequence[StudyRow], count: int | None = None, filters: Filters | None = None
) -> list[Record]:
    records = reported_records(node, found)
    return [record | _todays_lists(node, record["log_id"], count, filters) for record in records]


def reported_records(node: Node, found: Sequence[StudyRow]) -> list[Record]:
    """Return the studies' JSON records. `similar` is the list in the study's current report."""
    with node.database.reading() as session:
        return records_of(session, found)


def note_reading(node: Node, actor: audit.Actor, records: Sequence[Record], action: str) -> None:
    with node.database.reading() as session:
        matched = studies.ids_by_uid(
            session, {case["study_uid"] for one in records for case in one["similar"]}
        )
    audit.saw(node, actor, {action: [record["log_id"] for record in records], audit.MATCHED: matched})


def warm_up(node: Node, filters: Filters | None = None) -> None:
    """Load the index and run one search on each shelf, so that the first search does not wait for that."""
    try:
        with node.database.reading() as session:
            samples = cases.one_study_per_shelf(session)
        for study_id in samples:
            search_study(node, study_id, filters=filters)
    except (Refused, Unavailable) as error:
        log.warning("The index will be loaded at the first search. %s", error)


def _todays_lists(node: Node, study_id: int, count: int | None, filters: Filters | None) -> Record:
    """Return the fields of a study's record that depend on the index."""
    searches = search_study(node, study_id, count, filters)
    similar = [
        {
            "analysis": search.query.analysis,
            "finding": search.query.anchor,
            "rank": match.rank,
            "key": match.case.key,
            "score": match.score,
            "explanation": match.explanation,
            "label": match.case.label,
            "follow_up": match.follow_up,
            "study_uid": match.case.study.uid,
        }
        for search in searches
        for match in search.matches
    ]
    return {"similar": similar, "retrieval": [search.summary for search in searches]}
