"""Which of a study's series are worth fetching, as far as a query tells. A missing key is never a reason."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from cbir_node.analyses.declaration import Declaration
from cbir_node.analyses.registry import DECLARATIONS
from cbir_node.dicom.archive.connection import Matches, Values
from cbir_node.dicom.files.instances import IMAGE_CLASSES
from cbir_node.dicom.files.written_reports import REPORT_MODALITIES
from cbir_node.dicom.net.deadline import Interrupted
from cbir_node.dicom.report.content import TITLE
from cbir_node.dicom.volumes.marks import MARK_CLASSES
from cbir_node.domain.listed_series import IMAGE_MODALITIES, ListedSeries, any_word
from cbir_node.domain.reasons import Code, because
from cbir_node.services.archive.listing import Find, number
from cbir_node.services.archive.marked_series import mark_modalities
from cbir_node.services.intake.own_moves import WHOLE_STUDY

_SERIES_KEYS = dict.fromkeys(
    (
        "SeriesInstanceUID",
        "Modality",
        "SeriesDescription",
        "BodyPartExamined",
        "NumberOfSeriesRelatedInstances",
    ),
    "",
)
_FEWEST_SLICES = 5
_SMALLEST_CAP = 5
_SINGLE_FRAME_CLASSES = tuple(f"1.2.840.10008.5.1.4.1.1.{end}" for end in (2, 4, 128))
_NO_VOLUME = any_word("SCOUT|LOCALI[SZ]ER|TOPOGRAM|SURVIEW|SCANOGRAM|DOSE (REPORT|INFO|RECORD)|MIP|MINIP|VRT")
_UNCORRECTED = any_word("NAC|NO[N _-]*AC|UNCORRECTED")
_ONLY_SCOUTS = because(Code.NO_VOLUME).heading


@dataclass(frozen=True, slots=True)
class Choice:
    images: dict[str, int]
    """The least number of instances in each series, by UID. All of them must come."""
    marks: dict[str, int]
    """Series that may hold readers' marks. The study is analyzed even if the archive cannot send these."""
    refusal: str | None = None
    reports: dict[str, int] = field(default_factory=dict)
    """Series that may hold written reports. They too are fetched only as far as the archive can send them."""
    markable: dict[str, int] = field(default_factory=dict)
    """The other series that a reader may have marked. Each is fetched only if a mark refers to it."""


def choose(
    find: Find,
    study_uid: str,
    stated_series: int | None,
    stated_instances: int | None,
    *,
    any_marks: bool = True,
) -> Choice:
    """Choose a study's series. Without `any_marks`, marks alone are no reason to look into a study."""
    rows = _all_series(find, study_uid, stated_series)
    if rows is None:
        return Choice({WHOLE_STUDY: stated_instances or 1}, {})
    if not rows:
        raise Interrupted("The archive lists no series for the study.")
    listed = [
        ListedSeries(row["Modality"], row["SeriesDescription"], row["BodyPartExamined"].upper())
        for row in rows
    ]
    images, reasons, marked = {}, [], set[str]()
    for row, series in zip(rows, listed, strict=True):
        if series.modality in (*IMAGE_MODALITIES, "") and not _NO_VOLUME.search(series.description):
            takers, reason = _takers(series, listed)
            if reason:
                reasons.append(reason)
            elif count := _slices(find, study_uid, row):
                images[row["SeriesInstanceUID"]] = count
                marked.update(modality for taker in takers for modality in taker.mark_modalities)
    takers = [one for one in DECLARATIONS.values() if one.drawn_on]
    markable = _series(rows, {modality for one in takers for modality in one.drawn_on})
    if markable and any_marks:
        marked.update(modality for taker in takers for modality in taker.mark_modalities)
    marks, markable = (
        _series(rows, marked),
        {uid: count for uid, count in markable.items() if uid not in images},
    )
    if images:
        return Choice(images, marks, None, _series(rows, REPORT_MODALITIES), markable)
    has_images = any(series.modality in (*IMAGE_MODALITIES, "") for series in listed)
    refusal = min(reasons, default=_ONLY_SCOUTS if has_images else str(because(Code.NO_IMAGES)))
    documents = _series(rows, ["SR"])
    marks = {
        uid: count for uid, count in marks.items() if uid not in documents or _may_mark(find, study_uid, uid)
    }
    return Choice({}, marks, refusal, _series(rows, REPORT_MODALITIES), markable)


def _series(rows: Sequence[Values], modalities: Collection[str]) -> dict[str, int]:
    """Count the instances of each series of some modalities, but for scouts and the node's own reports."""
    return {
        row["SeriesInstanceUID"]: _stated(row) or 1
        for row in rows
        if row["Modality"] in modalities and not _NO_VOLUME.search(row["SeriesDescription"])
        if not row["SeriesDescription"].startswith(TITLE)
    }


def _may_mark(find: Find, study_uid: str, series_uid: str) -> bool:
    """Tell whether an SR series may hold measurements. Most hold a written report or a dose."""
    classes = _classes(_instances(find, study_uid, series_uid))
    return not classes.isdisjoint(("", *MARK_CLASSES))


def _instances(find: Find, study_uid: str, series_uid: str) -> Matches | None:
    keys = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid}
    try:
        return find("IMAGE", keys | {"SOPInstanceUID": "", "SOPClassUID": ""})
    except Interrupted:  # not every archive answers at this level
        return None


def _classes(instances: Matches | None) -> set[str]:
    return {row["SOPClassUID"] for row in (instances.rows if instances else ())} or {""}


def _all_series(find: Find, study_uid: str, stated: int | None) -> list[Values] | None:
    """List a study's series in the archive.

    Returns None where a cap hides some even when each modality is asked for by itself.
    """
    keys = {**_SERIES_KEYS, "StudyInstanceUID": study_uid}
    first = find("SERIES", keys)
    found, size = _by_uid(first, study_uid), len(first.rows)
    if not first.is_cut and (size >= stated if stated else size < _SMALLEST_CAP):
        return list(found.values())
    is_whole = True
    for modality in dict.fromkeys((*IMAGE_MODALITIES, *sorted(mark_modalities()), *REPORT_MODALITIES)):
        part = find("SERIES", keys | {"Modality": modality})
        found |= _by_uid(part, study_uid)
        is_whole &= not part.is_cut and len(part.rows) < max(size, 1)
    return list(found.values()) if is_whole or len(found) == stated else None


def _by_uid(matches: Matches, study_uid: str) -> dict[str, Values]:
    own = (row for row in matches.rows if row["StudyInstanceUID"] in (study_uid, ""))
    return {row["SeriesInstanceUID"]: row for row in own if row["SeriesInstanceUID"]}


def _takers(series: ListedSeries, study: Sequence[ListedSeries]) -> tuple[list[Declaration], str | None]:
    """List the analyses that want a series, and say why if none does. One without a modality is fetched."""
    pets = sum(other.modality == "PT" for other in study)
    if series.modality == "PT" and _UNCORRECTED.search(series.description) and pets > 1:
        return [], "Its PET is not attenuation corrected."
    readers = [one for one in DECLARATIONS.values() if series.modality in one.modalities]
    objections = [one.objection(series, study) for one in readers]
    takers = [one for one, objection in zip(readers, objections, strict=True) if objection is None]
    if takers or not series.modality:
        return takers, None
    return [], objections[-1] if objections else f"No analysis reads its {series.modality}."


def _stated(row: Values) -> int | None:
    return number(row["NumberOfSeriesRelatedInstances"])


def _slices(find: Find, study_uid: str, row: Values) -> int | None:
    """Count the instances that must come for a series, or return None if they cannot make a volume.

    One instance may hold many frames.
    """
    stated = _stated(row)
    if stated and stated >= _FEWEST_SLICES:
        return stated
    if (listed := _instances(find, study_uid, row["SeriesInstanceUID"])) is None:
        return stated or 1
    count = stated or len({image["SOPInstanceUID"] for image in listed.rows})
    may_have_frames = any(
        not one or (one in IMAGE_CLASSES and one not in _SINGLE_FRAME_CLASSES) for one in _classes(listed)
    )
    is_few = count < _FEWEST_SLICES and bool(stated or not listed.is_cut)
    return None if is_few and not may_have_frames else count or 1
