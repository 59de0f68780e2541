"""Gives the history behind a case, as the page and the API show it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from cbir_node.domain.history import Kind, Status
from cbir_node.services.access import audit
from cbir_node.services.history.ownership import Dossier, dossiers, reports_on
from cbir_node.services.node import Node
from cbir_node.services.search.similar_cases import require_case
from cbir_node.store.database import Session
from cbir_node.store.queries import history, studies
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.history import HistoryRow, Stand, SuggestionRow

READ = "read its history"

_EXCERPT_LETTERS = 240
_MOST_ON_A_CARD = 4
_CONCLUSION = re.compile(
    r"^[ \t]*(?:final |pathologic(?:al)? )*(?:impressions?|conclusions?|diagnos[ie]s|beurteilung|diagnose)"
    r"[ \t]*[:\n]\s*(?=\S)",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True, slots=True, eq=False)
class Shown:
    row: HistoryRow
    is_own_report: bool
    days_after: int | None
    """From the case's study to the entry."""
    label: str | None
    """The case's label, if it was taken from this entry."""

    @property
    def status(self) -> str:
        return Status(self.row.status).name.lower()

    @property
    def is_earlier(self) -> bool:
        return not self.is_own_report and (self.days_after or 0) < 0

    @property
    def excerpt(self) -> str:
        """The whole of a short text, and else the start of its conclusion."""
        text = self.row.text
        if len(text) <= _EXCERPT_LETTERS:
            return text
        start = conclusion.end() if (conclusion := _CONCLUSION.search(text)) else 0
        part = text[start : start + _EXCERPT_LETTERS]
        return part if start + len(part) == len(text) else f"{part.rsplit(maxsplit=1)[0]} …"


@dataclass(frozen=True, slots=True, eq=False)
class History:
    entries: Sequence[Shown]
    """By date."""
    source: tuple[SuggestionRow, HistoryRow] | None
    """Where the case's label came from, if from an entry."""
    proposals: Sequence[SuggestionRow]

    @property
    def highlights(self) -> list[Shown]:
        """The study's own report and what followed. Where that is too much, diagnoses go before imaging."""
        wanted = [one for one in self.entries if not one.is_earlier or one.label]
        own = [one for one in wanted if one.is_own_report][-1:]
        later = sorted(
            (one for one in wanted if one not in own), key=lambda one: one.row.kind == Kind.RADIOLOGY
        )
        return own + sorted(later[: _MOST_ON_A_CARD - len(own)], key=wanted.index)


def histories(node: Node, actor: audit.Actor, rows: Sequence[CaseRow]) -> dict[str, History]:
    """Give the history of each case by its key, and enter the look in the audit trail."""
    with node.database.reading() as session:
        found = _histories(session, rows)
    if read := [row.study_id for row in rows if found[row.key].entries]:
        audit.saw(node, actor, {READ: read})
    return found


def history_of(node: Node, actor: audit.Actor, key: str) -> tuple[CaseRow, History]:
    with node.database.reading() as session:
        row = require_case(session, key)
    return row, histories(node, actor, [row])[row.key]


def _histories(session: Session, rows: Sequence[CaseRow]) -> dict[str, History]:
    own = studies.by_ids(session, {one for row in rows for one in row.study_ids})
    found, suggestions = dossiers(session, list(own.values())), history.suggestions(session, own)
    return {
        row.key: _history(row, found[row.study_id], suggestions)
        if row.study_id in own
        else History([], None, [])  # forgotten a moment ago
        for row in rows
    }


def _history(case: CaseRow, dossier: Dossier, suggestions: Sequence[SuggestionRow]) -> History:
    study = next(one for one in dossier.studies if one.id == case.study_id)
    pair = [one for one in dossier.studies if one.id in case.study_ids]
    rows = {row.id: row for row in dossier.entries_of(study)}
    said = [
        one
        for one in suggestions
        if one.study_id in case.study_ids and one.analysis == case.analysis and case.holds(one.finding_id)
        if one.entry_id in rows
    ]
    source = next((one for one in said if one.label_id and one.category == case.label), None)
    shown: dict[tuple[date | None, str], Shown] = {}
    for row in rows.values():
        label = source.category if source and source.entry_id == row.id else None
        days = (row.day - study.day).days if row.day and study.day else None
        one = Shown(row, any(reports_on(row, own) for own in pair), days, label)
        # One report may come by two ways, or under two of its patient's IDs.
        if (key := (row.day, " ".join(row.text.split()))) not in shown or one.is_own_report or label:
            shown[key] = one
    proposals = [one for one in said if one.stand == Stand.OPEN and one.category != case.label]
    return History(list(shown.values()), (source, rows[source.entry_id]) if source else None, proposals)
