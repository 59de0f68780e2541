"""A case's most similar cases, under the rules on patients."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.contract import Analysis, Embedded
from cbir_node.domain.case import Case
from cbir_node.domain.finding import Finding
from cbir_node.domain.keys import as_key
from cbir_node.errors import NotFound
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.ranking import Aliases, Candidates, Query, Ranker
from cbir_node.services.node import Node
from cbir_node.services.search.filters import Filters
from cbir_node.services.search.index import View, embedding
from cbir_node.store.database import Session
from cbir_node.store.queries import cases, embeddings, follow_ups, scans
from cbir_node.store.queries.cases import Shelf
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.studies import StudyRow


@dataclass(frozen=True, slots=True, eq=False)
class Match:
    case: CaseRow
    findings: Sequence[Finding]
    rank: int
    score: float
    explanation: str
    follow_up: str | None
    """What became of its main lesion in that patient's later studies."""


@dataclass(frozen=True, slots=True, eq=False)
class Found:
    """What a search gave, whether its query is stored or not."""

    shelf: Shelf
    matches: list[Match]
    label_counts: Counter[str]
    """Of all the cases that were searched. The empty label counts those that have none."""
    model_version: str
    method: str
    """What the ranking rested on: `descriptor`, `PairLDA` or `CCA-PairLDA`."""
    shaped_by_labels: bool
    """Whether the site's labels went into the model when it was trained."""


@dataclass(frozen=True, slots=True, eq=False)
class Search(Found):
    """What the search for a stored case gave."""

    query: CaseRow
    topics: list[float] | None
    is_index_empty: bool
    """Whether it holds no case of this kind but the patient's own."""

    @property
    def summary(self) -> dict[str, Any]:
        query = {"analysis": self.query.analysis, "finding": self.query.anchor, "key": self.query.key}
        model = {"model_version": self.model_version, "shaped_by_labels": self.shaped_by_labels}
        return (
            query | model | {"method": self.method, "topics": self.topics, "index_empty": self.is_index_empty}
        )


class OwnPatient(NamedTuple):
    """Everyone who might be a query's patient."""

    aliases: Aliases
    case_ids: list[int]


def search_study(
    node: Node, study_id: int, count: int | None = None, filters: Filters | None = None
) -> list[Search]:
    """Run one search for each of the study's cases that can be compared."""
    with node.database.reading() as session:
        queries = cases.standing_for(session, study_id)
        own = {query.study_id: query.study for query in queries}
        patients = {key: _own_patient(session, study) for key, study in own.items()}
    comparable = (query for query in queries if is_comparable(node, query))
    return [search(node, query, count, filters, patients[query.study_id]) for query in comparable]


def is_comparable(node: Node, row: CaseRow) -> bool:
    return (
        row.analysis in node.analyses and row.feature_version == node.analyses[row.analysis].feature_version
    )


def search(
    node: Node,
    query: CaseRow,
    count: int | None = None,
    filters: Filters | None = None,
    patient: OwnPatient | None = None,
) -> Search:
    """Find the cases that are most similar to a stored one. `patient` saves looking the patient up again."""
    view = node.index.view(shelf := Shelf.of(query))
    with node.database.reading() as session:
        (own,) = _embedded(session, view, [query])
        patient = patient or _own_patient(session, query.study)
    asked = Query({}, own.findings, patient.aliases, own.blocks)
    # The ranking would pass over the patient's own cases too, but only after loading each.
    passes = np.isin(view.ids, patient.case_ids, invert=True)
    is_empty = not passes.any()
    if filters:
        passes &= node.demographics.passing(filters, shelf, view.ids, view.labels)
    found = _search(node, shelf, view, asked, count, passes)
    mixture = own.blocks.get("topics")
    topics = (
        [round(share, 4) for share in mixture.ravel().tolist()]
        if mixture is not None and mixture.size
        else None
    )
    shared = {field.name: getattr(found, field.name) for field in fields(Found)}
    return Search(**shared, query=query, topics=topics, is_index_empty=is_empty)


def search_unsaved(node: Node, shelf: Shelf, query: Query, count: int | None = None) -> Found:
    """Find the cases that are most similar to descriptors that are stored nowhere."""
    return _search(node, shelf, node.index.view(shelf), query, count, None)


def ranker(node: Node, analysis: Analysis, model: Model) -> Ranker:
    """Make the ranker that the node's settings ask for."""
    return Ranker(analysis, model, by_topics=node.settings.search.ranking == "cca-pairlda")


def _own_patient(session: Session, study: StudyRow) -> OwnPatient:
    studies = scans.studies_of_patient(session, study)
    return OwnPatient(study.aliases.union(*studies.values()), cases.ids_in(session, studies))


def _search(
    node: Node, shelf: Shelf, view: View, query: Query, count: int | None, passes: NDArray[np.bool_] | None
) -> Found:
    rows: dict[int, CaseRow] = {}
    with node.database.reading() as session:

        def patients_at(places: list[int]) -> list[Aliases | None]:
            ids = view.ids[places].tolist()
            rows.update(cases.searchable_by_ids(session, ids))
            return [rows[case_id].study.aliases if case_id in rows else None for case_id in ids]

        ranking = ranker(node, view.analysis, view.model).rank(
            query,
            Candidates(view.gallery, patients_at, view.ids, passes),
            count or node.settings.reports.similar_cases,
        )
        found = {rows[view.ids[place]]: score for place, score in ranking.scores.items()}
        own = Embedded(tuple(query.findings), ranking.embedded)
        courses = follow_ups.later_courses(
            session, [(row.study_id, one) for row in found for one in row.lesion_ids[:1]]
        )
        matches = [
            Match(
                row,
                other.findings,
                rank,
                round(found[row], 3),
                view.analysis.explain(view.model, own, other),
                courses.get(row.main_lesion_id or ""),
            )
            for rank, (row, other) in enumerate(zip(found, _embedded(session, view, found), strict=True), 1)
        ]
    return Found(
        shelf, matches, view.label_counts, view.model.version, ranking.method, ranking.shaped_by_labels
    )


def require_case(session: Session, key: str, *, with_study: bool = True) -> CaseRow:
    """Find a case by its key. Without its study that takes a third of the time."""
    if row := cases.by_key(session, as_key(key), with_study=with_study):
        return row
    raise NotFound("No case has that key.")


def load_case(node: Node, row: CaseRow) -> Case:
    with node.database.reading() as session:
        descriptors = cases.descriptors(session, [row.id])[row.id]
    key_images, working_set = node.working_sets.read(row.study_id, row.working_set)
    return Case(row.group, cases.findings_of(row), descriptors, row.anchor, key_images, working_set)


def _embedded(session: Session, view: View, rows: Collection[CaseRow]) -> list[Embedded]:
    stored = embeddings.stored(session, [row.id for row in rows], view.model.version)
    return [
        Embedded(
            cases.findings_of(row), embedding(session, view.analysis, view.model, row.id, stored.get(row.id))
        )
        for row in rows
    ]
