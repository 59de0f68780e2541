"""Works out which labels a patient's history gives or proposes, and for which findings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.domain.finding import Finding
from cbir_node.domain.history import Kind, Status
from cbir_node.services.history.codes import coded_diagnoses, coded_place
from cbir_node.services.history.diagnoses import category_of, implies, stated_label
from cbir_node.services.history.ownership import Dossier, reports_on
from cbir_node.services.history.wording import statements
from cbir_node.services.learning.synonyms import Synonyms
from cbir_node.settings import Settings
from cbir_node.store.queries.cases import findings_of
from cbir_node.store.tables.cases import CaseRow
from cbir_node.store.tables.history import HistoryRow
from cbir_node.store.tables.studies import StudyRow

_PROPOSED_DAYS = range(-42, 366)
"""From a study to an entry that may be about it. A staging scan often follows the diagnosis."""
_SURE_DAYS = 183
_CLEARLY_LARGER = 4
"""By volume."""


@dataclass(frozen=True, slots=True, eq=False)
class Suggested:
    entry: HistoryRow
    study: StudyRow
    case: CaseRow
    category: str
    sentence: str
    rivals: int
    is_sure: bool
    """Whether it is given without a reader."""

    @property
    def key(self) -> tuple[int, int, str, str | None, str]:
        return self.entry.id, self.study.id, self.case.analysis, self.case.main_lesion_id, self.category


@dataclass(frozen=True, slots=True, eq=False)
class _Target:
    case: CaseRow
    lesion: Finding | None
    """None for a study of regions."""


@dataclass(frozen=True, slots=True, eq=False)
class _Fit:
    target: _Target
    category: str
    sentence: str


class Suggester:
    """Suggests labels from a history. It remembers the texts that it has read, so asking again is quick."""

    def __init__(self, settings: Settings, synonyms: Synonyms) -> None:
        self._labels, self._synonyms = settings.labels, synonyms
        self._said = cache(lambda text, kind: list(statements(text, is_pathology=kind == Kind.PATHOLOGY)))

    def suggested(self, dossier: Dossier, cases: Mapping[int, Sequence[CaseRow]]) -> list[Suggested]:
        """List the labels that a patient's entries give or propose.

        `cases` are those that stand for each study. Where codes disagree, none of them is sure.
        """
        found = [
            one
            for row in dossier.rows
            if row.status != Status.WITHDRAWN
            for analysis, study in _nearest_studies(row, dossier).items()
            if (one := self._for(row, study, [case for case in cases[study.id] if case.analysis == analysis]))
        ]
        sure = {(one.case, one.category) for one in found if one.is_sure}
        return [
            one
            if all(implies(one.category, other, self._synonyms) for case, other in sure if case is one.case)
            else replace(one, is_sure=False)
            for one in found
        ]

    def _for(self, row: HistoryRow, study: StudyRow, cases: Sequence[CaseRow]) -> Suggested | None:
        if not (targets := _targets(cases)):
            return None
        categories = self._labels.of(cases[0].analysis)
        fits, is_sure = self._by_codes(row, targets, categories)
        fits = fits or list(self._by_words(row, targets, categories))
        if not (fit := _the_one(fits)):
            return None
        lesion, case = fit.target.lesion, fit.target.case
        if lesion and lesion.id != case.main_lesion_id:
            return None
        is_sure = is_sure and len(fits) == 1 and not (lesion and lesion.doubtful) and _is_timely(row, study)
        return Suggested(row, study, case, fit.category, fit.sentence, len(fits) - 1, is_sure)

    def _by_codes(
        self, row: HistoryRow, targets: Sequence[_Target], categories: Sequence[str]
    ) -> tuple[list[_Fit], bool]:
        """Find the targets that an entry's codes fit, each with its category.

        Also tell whether the entry is final, and plainly about this organ.
        """
        if not (category := category_of(coded_diagnoses(row.codes), categories, self._synonyms)):
            return [], False
        place = coded_place(row.codes, row.sites, f"{row.title}\n{row.text}")
        if targets[0].lesion:
            fitting = [one for one in targets if one.lesion and place.fits(one.lesion.attributes)]
            is_elsewhere, is_plain = place.names_other_organ, place.names_lung
        else:  # "normal" is said of anything
            fitting, is_plain = list(targets), True
            is_elsewhere = category == "normal" and (row.kind != Kind.REGISTRY or place.names_lung)
        sentence = ", ".join(dict.fromkeys([*row.codes, *row.sites]))
        is_sure = is_plain and row.kind != Kind.RADIOLOGY and row.status != Status.PRELIMINARY
        return [_Fit(one, category, sentence) for one in fitting if not is_elsewhere], is_sure

    def _by_words(
        self, row: HistoryRow, targets: Sequence[_Target], categories: Sequence[str]
    ) -> Iterator[_Fit]:
        coded = coded_place(row.codes, row.sites, "")
        for one in targets:
            attributes = one.lesion.attributes if one.lesion else None
            is_elsewhere = attributes is not None and (coded.names_other_organ or not coded.fits(attributes))
            stated = stated_label(self._said(row.text, row.kind), attributes, categories, self._synonyms)
            if stated and not is_elsewhere:
                yield _Fit(one, stated[0], stated[1].sentence)


def _nearest_studies(row: HistoryRow, dossier: Dossier) -> dict[str, StudyRow]:
    """Choose for each analysis the study that an entry reports on, or the last before it, or the next."""
    ranked = []
    for study in dossier.studies:
        days = 0 if (is_own := reports_on(row, study)) else _days(row, study)
        if days is not None and days in _PROPOSED_DAYS:
            ranked.append(((not is_own, days < 0, abs(days), -study.id), study))
    nearest: dict[str, StudyRow] = {}
    for _, study in sorted(ranked, key=lambda pair: pair[0]):
        analyses = [result.analysis for result in study.results if result.analysis not in nearest]
        if analyses and dossier.belongs(row, study):
            nearest |= dict.fromkeys(analyses, study)
    return nearest


def _days(row: HistoryRow, study: StudyRow) -> int | None:
    return (row.day - study.day).days if row.day and study.day else None


def _is_timely(row: HistoryRow, study: StudyRow) -> bool:
    """Tell whether an entry's date is close enough to the study's for a sure label.

    A specimen that was taken before the study may have been the whole lesion.
    """
    days = _days(row, study)
    return days is not None and days <= _SURE_DAYS and (days >= 0 or row.kind == Kind.REGISTRY)


def _targets(cases: Sequence[CaseRow]) -> list[_Target]:
    """List what a diagnosis could be about: each lesion of the lungs, or a study of regions as a whole."""
    if regions := [_Target(case, None) for case in cases if not case.lesion_ids]:
        return regions
    lesions = (
        (case, one)
        for case in cases
        for one in findings_of(case)
        if case.analysis in DECLARATIONS and one.kind in DECLARATIONS[case.analysis].lung_kinds
    )
    return list({one.id: _Target(case, one) for case, one in lesions}.values())


def _the_one(fits: Sequence[_Fit]) -> _Fit | None:
    """Choose the fit to propose. Of several lesions, one is chosen only if it is clearly the largest."""

    def volume_ml(fit: _Fit) -> float:
        return fit.target.lesion.measurements.get("volume_ml", 0) if fit.target.lesion else 0

    ranked = sorted(fits, key=volume_ml, reverse=True)
    is_close = len(ranked) > 1 and volume_ml(ranked[0]) <= _CLEARLY_LARGER * volume_ml(ranked[1])
    return None if is_close else next(iter(ranked), None)
