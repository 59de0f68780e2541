"""A site's cases as material for training and evaluation, and how a model ranks them."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from scipy.cluster.hierarchy import DisjointSet

from cbir_node.analyses.contract import Analysis, Example
from cbir_node.domain.case import Blocks
from cbir_node.domain.finding import Finding
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.ranking import Candidates, Query, Ranker, WorksInBulk, one_name_each
from cbir_node.services.node import Node
from cbir_node.services.search.similar_cases import ranker
from cbir_node.store.queries import cases

MOST_CASES = 20_000
"""More would add little to a model. Labelled cases are taken first."""


@dataclass(frozen=True, slots=True, eq=False)
class Member:
    case_id: int
    group: str
    example: Example
    lot: int
    """A number that a patient keeps as the index grows, so that the same patients are always held out."""
    findings: tuple[Finding, ...]
    """The first holds the case's size and traits. The others are loaded only on request."""

    @property
    def label(self) -> str:
        return self.example.label or ""

    @property
    def traits(self) -> set[tuple[str, str]]:
        """The categories that the analysis gave the first finding, such as side and site."""
        return {pair for finding in self.findings[:1] for pair in finding.attributes.items()}

    @property
    def unlabelled(self) -> "Member":
        return replace(self, example=replace(self.example, label=None))


def load_cohort(node: Node, analysis: Analysis, *, all_findings: bool = False) -> list[Member]:
    """Load the searchable cases of an analysis, with a number for each patient."""
    categories = node.settings.labels.of(analysis.name)
    with node.database.reading() as session:
        listed = [
            one if one.label in categories else one._replace(label=None)
            for one in cases.listing(session, analysis.name, analysis.feature_version)
        ]
        chosen = sorted(sorted(listed, key=lambda one: (one.label is None, _lot(one)))[:MOST_CASES])
        ids = [one.case_id for one in chosen]
        by_id = cases.descriptors(session, ids)
        findings = (cases.findings if all_findings else cases.first_findings)(session, ids)
    descriptors = [by_id[case_id] for case_id in ids]
    if descriptors and isinstance(analysis, WorksInBulk):
        descriptors = analysis.prepared(descriptors)
    patients, members = _patients(listed), []
    for one, described in zip(chosen, descriptors, strict=True):
        patient, lot = patients[one.case_id]
        example = Example(described, patient, one.label)
        members.append(Member(one.case_id, one.group, example, lot, findings[one.case_id]))
    return members


def _patients(listed: Sequence[cases.Listed]) -> dict[int, tuple[int, int]]:
    """Give each case its patient's number and lot. Cases that share an alias are one patient's."""
    people, first_with = DisjointSet(one.case_id for one in listed), dict[str, int]()
    for one in listed:
        for alias in one.aliases:
            if first_with.setdefault(alias, one.case_id) != one.case_id:
                people.merge(first_with[alias], one.case_id)
    known: dict[int, tuple[int, int]] = {}
    return {one.case_id: known.setdefault(people[one.case_id], (len(known), _lot(one))) for one in listed}


def _lot(case: cases.Listed) -> int:
    return zlib.crc32(case.study_uid.encode())


def neighbors(
    node: Node,
    analysis: Analysis,
    model: Model,
    queries: Sequence[Member],
    stored: Sequence[Member],
    count: int,
) -> Iterator[list[Member]]:
    """List each query's similar cases among the stored ones, as a search would."""
    ranking = ranker(node, analysis, model)
    groups = {}
    for group in {query.group for query in queries}:
        alike = [member for member in stored if member.group == group]
        gallery = Gallery.of(_embedded(ranking, alike))
        groups[group] = alike, Candidates(gallery, one_name_each([one.example.patient for one in alike]))
    for query, embedded in zip(queries, _embedded(ranking, queries), strict=True):
        alike, candidates = groups[query.group]
        asked = Query(query.example.descriptors, query.findings, (query.example.patient,), embedded)
        yield [alike[place] for place in ranking.rank(asked, candidates, count).scores]


def _embedded(ranking: Ranker, members: Sequence[Member]) -> list[Blocks]:
    return ranking.embed_many([one.example.descriptors for one in members], [one.findings for one in members])
