"""Readers' verdicts on matches, as material for training."""

from collections import defaultdict

from cbir_node.analyses.contract import Analysis, Appraises
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.preferences import LEAST_OF_EACH_VERDICT, Verdict, preferred_traits, with_preferences
from cbir_node.retrieval.ranking import embed_all
from cbir_node.services.node import Node
from cbir_node.services.search.similar_cases import is_comparable
from cbir_node.store.queries import cases
from cbir_node.store.queries import verdicts as stored_verdicts
from cbir_node.store.tables.cases import CaseRow

_MOST_VERDICTS = 5000
"""The newest count."""


def learn_from_feedback(node: Node, analysis: Analysis, model: Model) -> tuple[Model, str]:
    """Return the model with what readers' verdicts add to it, and a sentence on that.

    The sentence is empty without verdicts.
    """
    verdicts = _verdicts(node, analysis, model)
    if not verdicts:
        return model, ""
    model = with_preferences(model, verdicts, by_name=isinstance(analysis, Appraises))
    similar = sum(verdict.is_similar for verdict in verdicts)
    if traits := preferred_traits(model):
        outcome = f"readers want agreement in {', '.join(traits)}, and the ranking follows them"
    elif min(similar, len(verdicts) - similar) < LEAST_OF_EACH_VERDICT:
        outcome = f"at least {LEAST_OF_EACH_VERDICT} of each are needed"
    else:
        outcome = "no measurement or category explains it better than the score does already"
    return model, f"Feedback ({similar} similar, {len(verdicts) - similar} not): {outcome}."


def _verdicts(node: Node, analysis: Analysis, model: Model) -> list[Verdict]:
    by_query: dict[CaseRow, list[tuple[CaseRow, bool]]] = defaultdict(list)
    with node.database.reading() as session:
        for row, query, match in stored_verdicts.newest(session, analysis.name, _MOST_VERDICTS):
            if query.group == match.group and is_comparable(node, query) and is_comparable(node, match):
                by_query[query].append((match, row.is_similar))
        ids = sorted({row.id for query, own in by_query.items() for row in (query, *dict(own))})
        descriptors = cases.descriptors(session, ids)
    embedded = embed_all(analysis, model, [descriptors[case_id] for case_id in ids])
    blocks = dict(zip(ids, embedded, strict=True))
    verdicts = []
    for query, own in by_query.items():
        scores = analysis.scores(model, blocks[query.id], Gallery.of([blocks[match.id] for match, _ in own]))
        verdicts += [
            Verdict(cases.findings_of(query), cases.findings_of(match), float(score), is_similar)
            for (match, is_similar), score in zip(own, scores, strict=True)
        ]
    return verdicts
