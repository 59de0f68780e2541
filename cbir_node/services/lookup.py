"""A study's similar cases in today's index."""

from cbir_node.services.node import Node
from cbir_node.services.records import Record, find_studies, records_of
from cbir_node.services.search import search_study


def similar_records(node: Node, typed: str) -> list[Record]:
    with node.database.reading() as session:
        found = find_studies(session, typed)
        records = records_of(session, found)
    return [record | todays_lists(node, study.id) for study, record in zip(found, records, strict=True)]


def todays_lists(node: Node, study_id: int) -> Record:
    """The fields of a study's record that depend on the index."""
    searches = search_study(node, study_id)
    similar = [
        {
            "finding": search.query.anchor,
            "rank": match.rank,
            "key": match.case.key,
            "score": match.score,
            "explanation": match.explanation,
            "label": match.case.label,
            "study_uid": match.case.study.uid,
        }
        for search in searches
        for match in search.matches
    ]
    return {"similar": similar, "retrieval": [search.summary for search in searches]}
