"""The reading of a study's marks: its findings, their cases, and what the report says of the search."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cbir_node.analyses.contract import Declined
from cbir_node.analyses.lesion.description import describe
from cbir_node.analyses.lesion.findings import finding
from cbir_node.analyses.lesion.groups import Group, group_of
from cbir_node.analyses.lesion.marks import Lesion, Origin, distinct, lesions_of
from cbir_node.analyses.lesion.pictures import key_images
from cbir_node.analyses.lesion.working_set import working_set
from cbir_node.domain.case import Case
from cbir_node.domain.finding import Outline
from cbir_node.domain.result import Result
from cbir_node.domain.study import Mark, Series, StudyImages, Subject
from cbir_node.errors import NotEligible
from cbir_node.imaging.volume import Volume

MOST_LESIONS = 50
_MOST_MARKS = 1000
_MOST_SHOWN = 6
_ELSEWHERE = "Its marks are not drawn on a CT or MR series that has arrived and makes a sound volume."


@dataclass(frozen=True, slots=True, eq=False)
class _Found:
    lesion: Lesion
    group: Group
    case: Case


class _Images:
    """Loads a series when it is asked for, and holds only the last. Of a large one it loads a slab."""

    def __init__(self) -> None:
        self._held: dict[tuple[Series, int, int], Volume] = {}

    def around(self, series: Series, center_mm: Sequence[float]) -> Volume:
        start, stop = series.slab_around(series.grid.to_index(center_mm)[0])
        if (key := (series, start, stop)) not in self._held:
            self._held.clear()
            self._held[key] = series.load_slices(slice(start, stop))
        return self._held[key]


def read_marks(study: StudyImages) -> Result | Declined:
    images, reasons = _Images(), dict[str, str]()
    outlined = _outlined(study.load_marks(), images, reasons)
    if not outlined:
        is_refused = [reason for reason in reasons.values() if reason != _ELSEWHERE]
        return Declined(reasons, next(iter(is_refused), None))
    lesions = [one for one in distinct(outlined) if not study.is_dismissed(one.mask, one.series)]
    lesions.sort(key=lambda one: (-one.radius_mm, one.footprint.center_mm))
    series = list(dict.fromkeys(one.series for one in outlined))
    described = {
        one: _described(one, images.around(own, one.footprint.center_mm))
        for own in reversed(series)
        for one in sorted(lesions[:MOST_LESIONS], key=lambda one: one.footprint.center_mm[2])
        if one.series is own
    }
    found = [described[one] for one in lesions[:MOST_LESIONS]]
    pictures = [key_images(one.case, index) for index, one in enumerate(found)]
    holders = [mark.series_uid for one in outlined for mark in one.marks]
    used = tuple(dict.fromkeys([*(one.uid for one in series), *holders]))
    return Result(
        findings=tuple(one.case.findings[0] for one in found),
        cases=tuple(replace(one.case, anchor=i, key_images=pictures[i][::-1]) for i, one in enumerate(found)),
        used=used,
        passed_over={uid: reason for uid, reason in reasons.items() if uid not in used},
        outlines={index: Outline(one.lesion.series.uid, one.lesion.mask) for index, one in enumerate(found)},
        notes=_notes(found, len(lesions), [reason for uid, reason in reasons.items() if uid in used]),
        searched=_searched(found),
        pictures=tuple(picture for pair in pictures[:_MOST_SHOWN] for picture in pair),
    )


def case_of(lesion: Lesion, image: Volume) -> Case:
    return _described(lesion, image).case


def _outlined(marks: Sequence[Mark], images: _Images, reasons: dict[str, str]) -> list[Lesion]:
    """Outline every mark that can be, and note by its holder's UID why any other cannot."""
    by_series: dict[Series, list[Mark]] = defaultdict(list)
    for mark in marks:
        if mark.series:
            by_series[mark.series].append(mark)
        else:
            reasons[mark.series_uid] = _ELSEWHERE
    found = []
    for series, own in by_series.items():
        for mark in sorted(own, key=lambda mark: mark.center_mm[2]):
            try:
                found += lesions_of(mark, series, images.around(series, mark.center_mm))
            except NotEligible as refusal:
                reasons[mark.series_uid] = str(refusal)
            if len(found) > _MOST_MARKS:
                excess = f"The study has over {_MOST_MARKS:,} marks, which is the limit."
                reasons.update(dict.fromkeys((one.series_uid for one in marks), excess))
                return []
    return sorted(found, key=lambda one: marks.index(one.marks[0]))


def _described(lesion: Lesion, image: Volume) -> _Found:
    modality, group = lesion.series.modality, group_of(lesion, image)
    case = Case(
        group=group.name,
        findings=(finding(lesion, image, group),),
        descriptors=describe(image, lesion.mask, modality, group.name),
        working_set=working_set(image, lesion.mask, modality),
    )
    return _Found(lesion, group, case)


def _searched(found: Sequence[_Found]) -> str:
    names = list(dict.fromkeys(one.group.name for one in found))
    said = "The marked lesions are those that readers pointed out: the node did not search for more of them."
    return (
        f"{said} Each was compared only with marked lesions on {'; or on '.join(names)}." if names else said
    )


def _notes(found: Sequence[_Found], count: int, problems: Sequence[str]) -> tuple[str, ...]:
    lesions = [one.lesion for one in found]
    notes = [
        *(one.group.basis for one in found),
        any(one.origin >= Origin.CALIPERS for one in lesions)
        and "Where a reader set only calipers or a point, the outline and the area are the node's proposal.",
        any(all(mark.subject == Subject.UNNAMED for mark in one.marks) for one in lesions)
        and "A measurement that does not say what it is of is taken for a lesion. Dismiss it if it is none.",
        any(one.is_flat for one in lesions) and "A lesion that was marked on one slice has no volume.",
        count > len(found) and f"Only the {len(found)} largest of {count} marked lesions are listed.",
        *(f"Not every mark was used. {problem}" for problem in problems),
    ]
    return tuple(dict.fromkeys(note for note in notes if note))
