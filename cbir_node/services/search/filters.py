"""Narrowing a search by label, sex, age and date, at the cost of one pass over a few arrays."""

import threading
from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.typing import NDArray

from cbir_node.domain.lists import ANY_LABEL
from cbir_node.store.database import Database
from cbir_node.store.queries import cases, counters
from cbir_node.store.queries.cases import Shelf

_SEXES = "FMO"


@dataclass(frozen=True, slots=True)
class Filters:
    """Limits on the cases that a search may return.

    Ranges include both ends. A case that does not state a value fails a filter on it.
    """

    label: str | None = None
    sex: str | None = None
    min_age: int | None = None
    max_age: int | None = None
    since: date | None = None
    until: date | None = None

    def __bool__(self) -> bool:
        return self != Filters()


class Demographics:
    """Each case's sex, age and day, held in memory by its id and caught up before each use."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._facts = np.full((3, 0), np.nan, np.float32)
        self._clocks: dict[Shelf, int] = {}
        self._lock = threading.Lock()

    def passing(
        self, filters: Filters, shelf: Shelf, ids: NDArray[np.int64], labels: NDArray[np.str_]
    ) -> NDArray[np.bool_]:
        passes = np.ones(len(ids), np.bool_)
        if filters.label:
            passes &= labels != "" if filters.label == ANY_LABEL else labels == filters.label
        lowest, highest = (
            _numbers(filters.sex, filters.min_age, filters.since),
            _numbers(filters.sex, filters.max_age, filters.until),
        )
        if not np.isnan([lowest, highest]).all():
            for values, low, high in zip(self.facts(shelf, ids), lowest, highest, strict=True):
                passes &= (np.isnan(low) | (values >= low)) & (np.isnan(high) | (values <= high))
        return passes

    def facts(self, shelf: Shelf, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return the cases' sex, age and day, shaped (3, n), with NaN for what is not stated."""
        with self._lock, self._database.reading() as session:
            rows = cases.demographics(session, shelf, self._clocks.get(shelf, 0))
            changed = [row[0] for row in rows]
            if (lacking := max([int(ids.max(initial=0)), *changed]) + 1 - self._facts.shape[1]) > 0:
                self._facts = np.pad(self._facts, ((0, 0), (0, lacking + 1000)), constant_values=np.nan)
            if rows:
                self._facts[:, changed] = np.transpose([_numbers(*row[1:]) for row in rows])
            self._clocks[shelf] = counters.value(session, "clock")
            return self._facts[:, ids]


def _numbers(sex: str | None, age_years: int | None, day: date | None) -> tuple[float, float, float]:
    return (
        _SEXES.index(sex.upper()) if sex and sex.upper() in _SEXES else np.nan,
        np.nan if age_years is None else age_years,
        day.toordinal() if day else np.nan,
    )
