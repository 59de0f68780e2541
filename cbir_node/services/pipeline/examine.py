"""Runs the analyses on a study's instances. Nothing is stored, and no index is needed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cbir_node.analyses.contract import Analysis, Appraises, Declined
from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.dicom.files.instances import Instance
from cbir_node.dicom.volumes.inventory import Entry, Inventory
from cbir_node.dicom.volumes.marks import MARK_CLASSES
from cbir_node.domain.corrections import Corrections
from cbir_node.domain.finding import Finding, Outline
from cbir_node.domain.reasons import Code, Reason, because
from cbir_node.domain.result import Result
from cbir_node.domain.study import Mark, StudyImages
from cbir_node.errors import NotEligible
from cbir_node.imaging.cores import in_parallel
from cbir_node.imaging.volume import transform_points
from cbir_node.retrieval.model import Model
from cbir_node.services.pipeline.merging import Merged, merge
from cbir_node.store.tables.studies import StudyRow

_TELLING_FIRST = ("PT", "CT", "MR")


@dataclass(frozen=True, slots=True, eq=False)
class Examination:
    inventory: Inventory
    merged: Merged
    declined: Mapping[str, Declined]
    dismissals: int

    @property
    def results(self) -> Mapping[str, Result]:
        """The results by the name of their analysis. It is empty where the study is not eligible."""
        return self.merged.results

    @property
    def used(self) -> list[Entry]:
        uids = dict.fromkeys(uid for result in self.results.values() for uid in result.used)
        return [self.inventory.used(uid) for uid in uids]

    @property
    def refusal(self) -> Reason | None:
        """The one reason why no analysis took the study."""
        if self.results:
            return None
        for name, declined in self.declined.items():
            if declined.refusal:
                return because(Code.ANALYSIS_REFUSED, analysis=name, problem=declined.refusal)
        images = [entry for entry in self.inventory.entries.values() if entry.modality in _TELLING_FIRST]
        if not images:
            return because(Code.NO_IMAGES)
        entry = min(images, key=_least_telling)
        unsound = Code.UNSOUND_SERIES if entry.is_meant_as_volume else Code.NO_VOLUME
        code = Code.NO_ANALYSIS_FITS if entry.series else unsound
        return because(code, modality=entry.modality, problem=self.why_unused(entry))

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences about the study as a whole."""
        notes = [entry.stack.remark for entry in self.used if entry.stack]
        if self.results and not any(entry.modality == "PT" for entry in self.used):
            pets = [entry for entry in self.inventory.entries.values() if entry.modality == "PT"]
            corrected = [entry for entry in pets if entry.series]
            notes += [f"The PET was not used. {self.why_unused(entry)}" for entry in corrected or pets]
        if self.dismissals:
            notes.append(f"Findings that a reader dismissed: {self.dismissals}.")
        return tuple(dict.fromkeys(filter(None, notes)))

    @property
    def series_records(self) -> list[dict[str, Any]]:
        used = {entry.instances[0].series_uid for entry in self.used}
        return [
            {
                "series_uid": entry.uid,
                "modality": entry.modality,
                "description": entry.instances[0].tags.text("SeriesDescription"),
                "instances": len(entry.instances),
                "used": entry.uid in used,
                "reason": None if entry.uid in used else self.why_unused(entry),
                "unused_segments": sorted(self.inventory.marks.unused.get(entry.uid, ())),
            }
            for entry in self.inventory.entries.values()
        ]

    def why_unused(self, entry: Entry) -> str:
        """Give one reason: that of an analysis that ran, or else of the one that the study was meant for."""
        if entry.instances[0].sop_class in MARK_CLASSES:  # the last analysis to be offered a mark knows best
            offered = [one.passed_over for one in self.results.values()]
            offered += [one.reasons for one in self.declined.values()]
            stated = (reasons[entry.uid] for reasons in reversed(offered) if entry.uid in reasons)
            return next(stated, None) or self.inventory.marks.why_none(entry.uid)
        meant = [one.reasons for one in self.declined.values() if one.refusal]
        others = [one.reasons for one in self.declined.values() if not one.refusal]
        if entry.modality == "CT":
            others.reverse()  # the first analyses want a CT only as a PET's companion
        reasons = (
            *(result.passed_over.get(entry.uid) for result in self.results.values()),
            entry.refusal,
            *(reasons.get(entry.uid) for reasons in (*meant, *others)),
        )
        return next(filter(None, reasons), "No analysis reads it.")

    def with_result(self, name: str, result: Result) -> "Examination":
        """Replace a result by one with the same findings, in the same order."""
        return replace(self, merged=replace(self.merged, results={**self.results, name: result}))


def examine(
    study: StudyRow,
    instances: Iterable[Instance],
    analyses: Mapping[str, Analysis],
    corrections: Corrections,
    model_of: Callable[[str], Model],
) -> Examination:
    """Run every analysis that takes the study."""
    inventory = Inventory.of(instances)
    marks = (*inventory.marks.found, *map(inventory.placed, corrections.marks))
    images = replace(
        inventory.images, load_marks=lambda: marks, age_years=study.age_years, sex=study.sex.upper()
    )

    def answer_of(name: str, earlier: Iterable[Result] = ()) -> Result | Declined | None:
        own = _left_for(name, images, earlier)
        return (
            _answer(analyses[name], replace(own, dismissed=corrections.dismissed_in(name))) if own else None
        )

    independent = [name for place, name in enumerate(analyses) if not place or _ignores_others(name)]
    answers = dict(zip(independent, in_parallel(answer_of, independent), strict=True))
    results: dict[str, Result] = {}
    declined: dict[str, Declined] = {}
    for name, analysis in analyses.items():
        answer = answers[name] if name in answers else answer_of(name, results.values())
        if isinstance(answer, Declined):
            declined[name] = answer
        elif answer:
            results[name] = attributed(name, appraised(analysis, answer, model_of), inventory)
    return Examination(inventory, merge(results, analyses), declined, len(corrections.dismissals))


def appraised(analysis: Analysis, result: Result, model_of: Callable[[str], Model]) -> Result:
    """Judge a result by the site's own norms, where the analysis has norms."""
    return analysis.appraise(model_of(analysis.name), result) if isinstance(analysis, Appraises) else result


def attributed(name: str, result: Result, inventory: Inventory) -> Result:
    """Note on each finding which analysis made it, and on which image a reader finds it."""
    outlines = {
        index: replace(outline, space_uid=series.space_uid)
        for index, outline in result.outlines.items()
        if outline.to_series_mm is None and (series := inventory.used(outline.series_uid).series)
    }
    return replace(result, outlines={**result.outlines, **outlines}).with_findings(
        [
            _numbered(replace(finding, analysis=name), result.outlines.get(index), inventory)
            for index, finding in enumerate(result.findings)
        ]
    )


def _ignores_others(name: str) -> bool:
    """Tell whether an analysis gets the same series and marks whatever the earlier ones have used."""
    return DECLARATIONS[name].shares_series and not DECLARATIONS[name].drawn_on


def _left_for(name: str, images: StudyImages, earlier: Iterable[Result]) -> StudyImages | None:
    """Give the series and marks that the earlier results leave for an analysis, if there are any."""
    declared = DECLARATIONS[name]
    if declared.drawn_on:
        taken = {mark for result in earlier for mark in result.taken_marks}
        marks = [mark for mark in images.load_marks() if mark not in taken]
        return replace(images, load_marks=partial(tuple[Mark, ...], marks)) if marks else None
    used = () if declared.shares_series else [uid for result in earlier for uid in result.used]
    series = tuple(one for one in images.series if one.uid not in used)
    return replace(images, series=series) if series else None


def _answer(analysis: Analysis, images: StudyImages) -> Result | Declined:
    try:
        return analysis.analyze(images)
    except NotEligible as refusal:
        return Declined(dict.fromkeys((series.uid for series in images.series), str(refusal)))


def _numbered(finding: Finding, outline: Outline | None, inventory: Inventory) -> Finding:
    if outline is None or (stack := inventory.used(outline.series_uid).stack) is None:
        return finding
    to_series_mm = np.eye(4) if outline.to_series_mm is None else outline.to_series_mm
    center_mm, normal = transform_points(to_series_mm, finding.center_mm), stack.frames[0].normal
    frame = min(stack.frames, key=lambda frame: abs((frame.position_mm - center_mm) @ normal))
    series, instance = (frame.tags.number(keyword) for keyword in ("SeriesNumber", "InstanceNumber"))
    image = frame.index + 1 if len(frame.tags.layers) > 1 else instance
    return replace(
        finding,
        series_number=None if series is None else int(series),
        image_number=None if image is None else int(image),
    )


def _least_telling(entry: Entry) -> tuple[object, ...]:
    """Sort the series whose reason says most about a study first. A scout's says nothing beside a volume."""
    return (
        not entry.is_meant_as_volume,
        _TELLING_FIRST.index(entry.modality),
        not entry.series,
        -len(entry.instances),
    )
