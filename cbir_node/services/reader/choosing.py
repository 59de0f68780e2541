"""Decides which of a study's findings the lookup page shows, and which of its cases is the query."""

from collections.abc import Sequence
from dataclasses import dataclass

from cbir_node.domain.corrections import is_on
from cbir_node.domain.finding import Finding
from cbir_node.domain.keys import as_key
from cbir_node.domain.kinds import Correction
from cbir_node.store.queries import corrections, findings
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.readers import CorrectionRow
from cbir_node.store.tables.results import FindingRow


@dataclass(frozen=True, slots=True)
class Asked:
    """What the page's address says."""

    finding: str | None = None
    """A finding's id. A plain number is its index in the study's record."""
    case: str = ""
    """The key of the case to search with, for a lesion that is part of several."""
    key: str = ""
    """The case key by which the study was found, if it was."""


def chosen_finding(
    asked: Asked, listed: Sequence[Finding], rows: Sequence[CaseRow], marked: Sequence[str]
) -> tuple[Finding | None, bool]:
    """Give the finding that the address names, or else the one last marked, and whether it is gone.

    `rows` are all of the study's cases, and `marked` the lesions under its last correction if that is a mark.
    """
    keyed = next((row for row in rows if row.key == as_key(asked.key)), None)
    if asked.finding and asked.finding.isdecimal():
        return next((one for index, one in enumerate(listed) if index == int(asked.finding)), None), False
    if asked.finding:
        named = _with_id(listed, [asked.finding])
        return named, named is None
    if keyed:
        return _with_id(listed, keyed.lesion_ids[:1]), not keyed.is_current
    return _with_id(listed, marked), False


def queries_for(finding: Finding, rows: Sequence[CaseRow]) -> list[CaseRow]:
    """List the cases that hold a finding. That of the analysis which describes it comes first."""
    own = [
        row
        for row in rows
        if not finding.ids.isdisjoint(row.lesion_ids)
        or (not row.lesion_ids and row.analysis == finding.analysis)
    ]
    return sorted(own, key=lambda row: row.analysis != finding.analysis)


def lesions_under(correction: CorrectionRow, lesions: Sequence[FindingRow]) -> list[str]:
    """List the ids of the lesions on which a mark lies, dismissed ones too. A dismissal lies on none."""
    if correction.kind == Correction.DISMISS:
        return []
    point = corrections.point_of(correction)
    return [row.id for row in lesions if is_on(point, findings.footprint(row))]


def _with_id(listed: Sequence[Finding], ids: Sequence[str]) -> Finding | None:
    return next((one for one in listed if not one.ids.isdisjoint(ids)), None)
