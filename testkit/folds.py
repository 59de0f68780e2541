"""Runs a method over the folds of a labelled set."""

import csv
import hashlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from cbir_node.analyses.contract import Example
from cbir_node.domain.case import Blocks
from cbir_node.retrieval.gallery import Gallery
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.ranking import Measure, Ranker, listed, one_name_each

RANKED = 100
SHOWN = 5
"""The places of a list that the figures look at."""

Rankings = dict[str, list[str]]
Method = Callable[[Sequence[Example], Sequence[Blocks]], NDArray[np.floating]]
"""Fits on the stored cases and scores the queries against them, as (queries, stored).

Higher is closer, and a case at or below 0 is not listed: see `all_listed`.
"""


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    key: str
    patient: str
    fold: str
    label: str | None
    descriptors: Blocks


AnyEntry = TypeVar("AnyEntry", bound=Entry)


def read_labels(folder: Path) -> list[dict[str, str]]:
    return read_rows(folder / "labels.csv")


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def as_examples(entries: Sequence[Entry]) -> list[Example]:
    """Patients are numbered as they appear, so that no method sees a name."""
    numbers: dict[str, int] = {}
    return [Example(e.descriptors, numbers.setdefault(e.patient, len(numbers)), e.label) for e in entries]


def in_content_order(entries: Sequence[AnyEntry]) -> list[AnyEntry]:
    """An order that renaming or shuffling the cases does not change."""

    def digest(entry: Entry) -> bytes:
        blocks = entry.descriptors
        return hashlib.sha256(b"".join(blocks[name].tobytes() for name in sorted(blocks))).digest()

    return sorted(entries, key=digest)


def rank_by_fold(entries: Sequence[Entry], method: Method, length: int = RANKED) -> Rankings:
    """Each case's nearest cases from the other folds. A stored case brings its label and nothing more."""
    return rank_entries_by_fold(entries, lambda stored, queries: method(as_examples(stored), queries), length)


def rank_entries_by_fold(
    entries: Sequence[AnyEntry],
    score: Callable[[Sequence[AnyEntry], Sequence[Blocks]], NDArray[np.floating]],
    length: int = RANKED,
) -> Rankings:
    """Like `rank_by_fold`, for a method that fits on more than labels.

    A ranking is the node's list. The rankings file needs `length` cases, so the best of those that the node
    would not list fill up a shorter one. Standard error says so if that reaches the first five places.
    """
    entries = in_content_order(entries)
    folds = sorted({entry.fold for entry in entries})
    if len(folds) < 2:
        raise SystemExit("labels.csv must put the cases in at least two folds.")
    rankings, empty_places = {}, 0
    for fold in folds:
        stored = [entry for entry in entries if entry.fold != fold]
        queries = [entry for entry in entries if entry.fold == fold]
        scores = score(stored, [query.descriptors for query in queries])
        patients_at = one_name_each([entry.patient for entry in stored])
        for query, row in zip(queries, scores.astype(np.float32), strict=True):
            places = list(listed(row, patients_at, (query.patient,), length))
            empty_places += max(SHOWN - len(places), 0)
            if len(places) < length:
                places = list(dict.fromkeys([*places, *np.argsort(-row, kind="stable").tolist()]))[:length]
            rankings[query.key] = [stored[place].key for place in places]
    if empty_places:
        share = f"{empty_places} of the lists' first {SHOWN * len(entries)} places"
        print(f"The node would leave {share} empty. The rankings fill them.", file=sys.stderr)
    return rankings


def search(
    analysis: Measure, model: Model, stored: Sequence[Example], queries: Sequence[Blocks]
) -> NDArray[np.float32]:
    """The product's own scores, as (queries, stored)."""
    ranker = Ranker(analysis, model)
    gallery = Gallery.of([ranker.embed(example.descriptors) for example in stored])
    return np.stack([ranker.scores(ranker.embed(query), gallery) for query in queries])


def all_listed(scores: NDArray[np.floating]) -> NDArray[np.float32]:
    """Make scores positive and keep their order, for a method that has no level of "unrelated"."""
    return np.asarray(rankdata(scores, axis=1), np.float32)
