"""The live models and the cases that they have embedded, held in memory and caught up before each use."""

import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cbir_node.analyses.contract import Analysis
from cbir_node.domain.case import Blocks
from cbir_node.domain.finding import Finding
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.live_gallery import LiveGallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.ranking import Ranker
from cbir_node.store.database import Database, Session, in_turns
from cbir_node.store.queries import cases, counters, embeddings, models
from cbir_node.store.queries.cases import Shelf

_EMBEDDED_AT_ONCE = 1000


@dataclass(frozen=True, slots=True, eq=False)
class View:
    """The cases of one shelf (those that can be compared) at one moment, under one model."""

    analysis: Analysis
    model: Model
    ids: NDArray[np.int64]
    gallery: Gallery
    labels: NDArray[np.str_]
    """For filters. A ranking gets the gallery alone."""
    label_counts: Counter[str]
    """The empty label counts the cases that have none."""


@dataclass(slots=True, eq=False)
class _Loaded:
    model_version: str
    deletions: int
    clock: int = 0
    cases: LiveGallery = field(default_factory=LiveGallery)
    label_counts: Counter[str] = field(default_factory=Counter)

    def add(self, ids: Sequence[int], blocks: Sequence[Blocks], labels: Sequence[str | None]) -> None:
        self.cases.add(ids, blocks, labels)
        self.label_counts = self.label_counts + Counter(label or "" for label in labels)

    def remove(self, ids: Sequence[int]) -> None:
        leaving = self.cases.labels[np.isin(self.cases.ids, ids)]
        self.label_counts = self.label_counts - Counter(leaving.tolist())
        self.cases.remove(ids)


class Index:
    def __init__(self, database: Database, analyses: Mapping[str, Analysis]) -> None:
        self._database = database
        self._analyses = analyses
        self._models: dict[str, tuple[str | None, Model]] = {}
        self._shelves: dict[Shelf, _Loaded] = {}
        self._lock = threading.Lock()

    def model(self, name: str) -> Model:
        analysis = self._analyses[name]
        with self._database.reading() as session:
            row = models.live(session, name, analysis.feature_version)
            version = row.version if row else None
            if name not in self._models or self._models[name][0] != version:
                self._models[name] = version, models.load(row) if row else analysis.shipped_model()
        return self._models[name][1]

    def view(self, shelf: Shelf) -> View:
        analysis, model = self._analyses[shelf.analysis], self.model(shelf.analysis)
        with self._lock:
            if shelf not in self._shelves or self._shelves[shelf].model_version != model.version:
                self.embed_missing(analysis, model)
            with self._database.reading() as session:
                loaded = self._catch_up(session, shelf, analysis, model)
            held = loaded.cases
            return View(analysis, model, held.ids, held.gallery, held.labels, loaded.label_counts)

    def embed_missing(self, analysis: Analysis, model: Model) -> None:
        """Store this model's embedding of each case that lacks one, as after training or an upgrade."""
        with self._database.reading() as session:
            lacking = embeddings.lacking(session, analysis.name, analysis.feature_version, model.version)
        for ids in in_turns(lacking, _EMBEDDED_AT_ONCE):
            with self._database.reading() as session:
                clock, made = counters.value(session, "clock"), _embed_stored(session, analysis, model, ids)
            packed = {case_id: embeddings.pack(blocks) for case_id, blocks in made.items()}
            with self._database.writing() as session:
                embeddings.add(session, model.version, packed, clock)

    def _catch_up(self, session: Session, shelf: Shelf, analysis: Analysis, model: Model) -> _Loaded:
        deletions, clock = counters.value(session, "deletions"), counters.value(session, "clock")
        loaded = self._shelves.pop(shelf, None)  # put back only if it is caught up whole
        if loaded is None or loaded.model_version != model.version:
            loaded = _Loaded(model.version, deletions)
        if loaded.deletions != deletions:
            loaded.remove(np.setdiff1d(loaded.cases.ids, cases.ids_on(session, shelf)).tolist())
            loaded.deletions = deletions
        pages = cases.changes(session, shelf, model.version, loaded.clock) if clock != loaded.clock else ()
        for page in pages:
            if loaded.clock:
                loaded.remove([case_id for case_id, *_ in page])
            rows = [row for row in page if row[1]]
            blocks = [embedding(session, analysis, model, case_id, stored) for case_id, _, _, stored in rows]
            loaded.add([row[0] for row in rows], blocks, [row[2] for row in rows])
        loaded.clock = clock
        self._shelves[shelf] = loaded
        return loaded


def embedding(
    session: Session, analysis: Analysis, model: Model, case_id: int, stored: bytes | None
) -> Blocks:
    """Unpack a case's stored embedding, or compute it.

    A case that was filed while the model was being switched has none stored.
    """
    return (
        embeddings.unpack(stored) if stored else _embed_stored(session, analysis, model, [case_id])[case_id]
    )


def embed_case(analysis: Analysis, model: Model, descriptors: Blocks, findings: Sequence[Finding]) -> Blocks:
    return Ranker(analysis, model).embed(descriptors, findings)


def _embed_stored(
    session: Session, analysis: Analysis, model: Model, ids: Collection[int]
) -> dict[int, Blocks]:
    ranker, descriptors = Ranker(analysis, model), cases.descriptors(session, ids)
    findings = cases.findings(session, ids) if ranker.reads_findings else {}
    ordered = sorted(descriptors)
    made = ranker.embed_many(
        [descriptors[one] for one in ordered], [findings.get(one, ()) for one in ordered]
    )
    return dict(zip(ordered, made, strict=True))
