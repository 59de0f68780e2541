"""The one ranking behind searches, `train`, `evaluate` and the benchmarks.

A list never holds the query's patient, holds no patient twice, and leaves out scores at or below 0.
Of two equal scores the older case comes first. No label is within reach of anything here.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from cbir_node.domain.case import Blocks
from cbir_node.domain.finding import Finding
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.parts import part_of
from cbir_node.retrieval.preferences import discounted, embed_traits, preferred_traits
from cbir_node.retrieval.provenance import is_shaped_by_labels, ranking_method
from cbir_node.retrieval.scan import best
from cbir_node.retrieval.sizes import embed_size, within_size
from cbir_node.retrieval.topics.space import topic_scores

Aliases = Collection[Hashable]
"""The names by which a patient is known. Two cases that share one count as one patient's."""
PatientsAt = Callable[[list[int]], Sequence[Aliases | None]]
"""Gives the patients of the cases at some places in a gallery, and None for a case that is gone."""


class Measure(Protocol):
    """The part of an analysis that a ranking needs."""

    def shipped_model(self) -> Model: ...

    def embed(self, model: Model, descriptors: Blocks) -> Blocks: ...

    def scores(self, model: Model, query: Blocks, gallery: Gallery) -> NDArray[np.float32]: ...


@runtime_checkable
class ComparesSizes(Protocol):
    """An analysis whose cases are similar only at a similar size."""

    def diameter_mm(self, finding: Finding) -> float | None:
        """Return the size of a case, from its first finding."""


@runtime_checkable
class WorksInBulk(Protocol):
    """An analysis that deals with many cases at once much faster than with one after another."""

    def embed_many(self, model: Model, cases: Sequence[Blocks]) -> list[Blocks]:
        """Give what `embed` gives for each case's descriptors, but for rounding."""

    def prepared(self, cases: Sequence[Blocks]) -> list[Blocks]:
        """Add to each case's descriptors what every fit and embedding would otherwise compute again."""


@dataclass(frozen=True, slots=True, eq=False)
class Query:
    """What is searched for. It need not be stored anywhere."""

    descriptors: Blocks
    findings: Sequence[Finding] = ()
    patient: Aliases = ()
    embedded: Blocks | None = None
    """The model's embedding of the descriptors, where the caller has it already."""


@dataclass(frozen=True, slots=True, eq=False)
class Candidates:
    """The cases that a list is drawn from."""

    gallery: Gallery
    patients_at: PatientsAt
    ids: NDArray[np.int64] | None = None
    """Lower for older cases. Without them, the gallery's order decides ties."""
    passes: NDArray[np.bool_] | None = None
    """Which cases a reader's filters let through."""


@dataclass(frozen=True, slots=True, eq=False)
class Ranking:
    scores: dict[int, float]
    """By place in the gallery, best first."""
    embedded: Blocks
    """The query, as the model sees it."""
    method: str
    """What the scores rested on: `descriptor`, `PairLDA` or `CCA-PairLDA`."""
    shaped_by_labels: bool
    """Whether the site's labels went into the model when it was trained."""


@dataclass(frozen=True, slots=True, eq=False)
class Ranker:
    """Ranks cases by one analysis under one model."""

    analysis: Measure
    model: Model
    by_topics: bool = False
    """Rank by the topics alone, wherever the query has any."""

    @property
    def reads_findings(self) -> bool:
        """Whether `embed` needs a case's findings as well as its descriptors."""
        return isinstance(self.analysis, ComparesSizes) or bool(preferred_traits(self.model))

    def rank(self, query: Query, candidates: Candidates, count: int) -> Ranking:
        """List the `count` cases that are most similar to the query, or fewer."""
        embedded = query.embedded or self.embed(query.descriptors, query.findings)
        scores = self.scores(embedded, candidates.gallery)
        if candidates.passes is not None:
            scores = scores * candidates.passes
        part = part_of(self.model, embedded)
        return Ranking(
            listed(scores, candidates.patients_at, query.patient, count, candidates.ids),
            embedded,
            ranking_method(part, embedded, by_topics=self.by_topics),
            is_shaped_by_labels(part, self.analysis.shipped_model()),
        )

    def embed(self, descriptors: Blocks, findings: Sequence[Finding] = ()) -> Blocks:
        """Turn a case into what a gallery holds of it."""
        return self.embed_many([descriptors], [findings])[0]

    def embed_many(self, cases: Sequence[Blocks], findings: Sequence[Sequence[Finding]]) -> list[Blocks]:
        """Embed many cases, from the descriptors and the findings of each."""
        analysis, model = self.analysis, self.model
        diameter_mm = analysis.diameter_mm if isinstance(analysis, ComparesSizes) else lambda _: None
        return [
            {**blocks, **embed_traits(model, own), **embed_size(diameter_mm(own[0]) if own else None)}
            for blocks, own in zip(embed_all(analysis, model, cases), findings, strict=True)
        ]

    def scores(self, embedded: Blocks, gallery: Gallery) -> NDArray[np.float32]:
        """Compute the similarity of an embedded query to each case, (n,)."""
        if not len(gallery):
            return np.empty(0, np.float32)
        scores = topic_scores(part_of(self.model, embedded), embedded, gallery) if self.by_topics else None
        if scores is None:
            scores = discounted(
                self.model, self.analysis.scores(self.model, embedded, gallery), embedded, gallery
            )
        return within_size(scores, embedded, gallery)


def embed_all(analysis: Measure, model: Model, cases: Sequence[Blocks]) -> list[Blocks]:
    """Have an analysis embed each case's descriptors, all at once if it can."""
    if isinstance(analysis, WorksInBulk):
        return analysis.embed_many(model, cases)
    return [analysis.embed(model, descriptors) for descriptors in cases]


def one_name_each(patients: Sequence[Hashable]) -> PatientsAt:
    """Make a `PatientsAt` for cases whose patients are known by one name or number each."""
    return lambda places: [(patients[place],) for place in places]


def listed(
    scores: NDArray[np.float32],
    patients_at: PatientsAt,
    own_patient: Aliases,
    count: int,
    ids: NDArray[np.int64] | None = None,
) -> dict[int, float]:
    """Apply the rules of a list to any scores. Gives the listed scores by place, best first."""
    found: dict[int, float] = {}
    taken = set(own_patient)
    for places in _best_first(scores, ids, count + 2):
        for place, patient in zip(places, patients_at(places), strict=True):
            if patient is not None and taken.isdisjoint(patient):
                taken.update(patient)
                found[place] = float(scores[place])
                if len(found) == count:
                    return found
    return found


def _best_first(scores: NDArray[np.float32], ids: NDArray[np.int64] | None, page: int) -> Iterator[list[int]]:
    """Yield pages of the places with positive scores, the best first.

    Only about as many are sorted as are asked for.
    """
    done, wanted = 0, max(16, page // 2)
    while True:
        places = best(scores, wanted := 4 * wanted)
        places = places[np.lexsort((places if ids is None else ids[places], -scores[places]))]
        for start in range(done, len(places), page):
            yield places[start : start + page].tolist()
        if len(places) < wanted:
            return
        done = len(places)
