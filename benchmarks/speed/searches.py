"""The best five of a huge index, through the catalog and under the rules on patients, beside plain numpy."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.speed.measuring import side_by_side, versus
from cbir_node.analyses.thorax import similarity
from cbir_node.demo.cohort import PRIORS
from cbir_node.domain.case import Blocks
from cbir_node.retrieval.gallery import Gallery
from cbir_node.services.search.index import View
from cbir_node.services.search.similar_cases import search
from cbir_node.store.queries.cases import Shelf
from cbir_node.store.tables.cases import CaseRow
from testkit.large_index import add_copies, index_synthetic
from testkit.sites import Site
from testkit.stored_cases import searchable_cases

_NODULES, _STUDIES, _QUERIES = 1_000_000, 100_000, 20


def searching(folder: Path, repeats: int) -> Iterator[str]:
    node = Site(folder).node
    index_synthetic(node, PRIORS[:12])

    def filled(name: str, count: int) -> tuple[list[CaseRow], View]:
        add_copies(node, name, count, is_whole=False)
        with node.database.reading() as session:
            stored = searchable_cases(session, name, node.analyses[name].feature_version)
            queries = [row for _, row in zip(range(5 * _QUERIES), stored, strict=False)][-_QUERIES:]
        return queries, node.index.view(Shelf.of(queries[0]))

    def ours(queries: list[CaseRow]) -> list[list[int]]:
        return [[match.case.id for match in search(node, query, 5).matches] for query in queries]

    yield versus("the best five", "numpy")
    queries, view = filled("nodule", _NODULES)
    vectors = view.gallery.blocks["vector"].values
    bare = partial(_bare_scans, vectors, np.square(vectors).sum(axis=1) / 2)
    yield side_by_side("of a million nodules", partial(ours, queries), bare, repeats, per=_QUERIES)

    queries, view = filled("thorax", _STUDIES)
    query = max(queries, key=lambda row: len(row.findings))
    mapped = partial(_by_exhaustive_mapping, view, query.id)
    assert ours([query]) == [mapped()]
    yield side_by_side("of 100,000 thorax studies", partial(ours, [query]), mapped, min(repeats, 2))


def _bare_scans(vectors: NDArray[np.float32], half_squares: NDArray[np.float32]) -> None:
    for query in vectors[:_QUERIES]:
        np.argpartition(half_squares - vectors @ query, 5)[:5]


def _by_exhaustive_mapping(view: View, query_id: int) -> list[int]:
    """Every pair of studies mapped in plain numpy. Each case here is a patient of its own."""
    weights, own = view.model.arrays["weights"], int(np.flatnonzero(view.ids == query_id)[0])
    query = _case(view.gallery, own)
    mapped = [
        similarity.terms(weights, query, _case(view.gallery, n)) @ weights for n in range(len(view.ids))
    ]
    distances = -similarity.blended(view.model, np.array(mapped), query, view.gallery)
    distances[own] = np.inf
    return view.ids[np.argsort(distances, kind="stable")[:5]].tolist()


def _case(gallery: Gallery, place: int) -> Blocks:
    return {
        name: rows.values[slice(*rows.starts[place : place + 2])] for name, rows in gallery.blocks.items()
    }
