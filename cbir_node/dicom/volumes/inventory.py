"""A study's instances, sorted into series, with the reason wherever one cannot be used."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from cbir_node.dicom.files.instances import Instance
from cbir_node.dicom.volumes.content import fingerprints
from cbir_node.dicom.volumes.frames import Frame, frames_of
from cbir_node.dicom.volumes.marks import Marks, read_marks
from cbir_node.dicom.volumes.series import series_of
from cbir_node.dicom.volumes.stacks import Stack, is_slice, stack_of
from cbir_node.domain.listed_series import MARKABLE_MODALITIES
from cbir_node.domain.study import Mark, Series, StudyImages
from cbir_node.errors import NotEligible
from cbir_node.imaging.slices import Slices


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """One series. It has either a `stack` and its `series`, or a `refusal`."""

    uid: str
    """The series' UID. One slice out of several, which stands alone for a mark's sake, has a longer key."""
    instances: tuple[Instance, ...]
    stack: Stack | None = None
    series: Series | None = None
    refusal: str | None = None

    @property
    def is_meant_as_volume(self) -> bool:
        """Whether it holds slices, sound or not, as a scout or a dose report does not."""
        return self.stack is not None or sum(map(is_slice, self.instances)) > 1

    @property
    def modality(self) -> str:
        return self.stack.modality if self.stack else self.instances[0].modality


@dataclass(frozen=True, eq=False)
class Inventory:
    entries: Mapping[str, Entry]
    """By series UID. Their order follows from their content: see `_in_order`."""
    _lone_slices: dict[str, Entry] = field(default_factory=dict)

    @classmethod
    def of(cls, instances: Iterable[Instance]) -> "Inventory":
        by_series = defaultdict(list)
        for instance in sorted(instances, key=lambda instance: (instance.series_uid, instance.uid)):
            by_series[instance.series_uid].append(instance)
        entries = [_entry(uid, tuple(members)) for uid, members in by_series.items()]
        return cls({entry.uid: entry for entry in _in_order(entries)})

    @property
    def images(self) -> StudyImages:
        entries = self.entries.values()
        by_size = sorted(entries, key=lambda entry: len(entry.instances))
        return StudyImages(
            tuple(entry.series for entry in entries if entry.series),
            lambda: tuple(self.marks.found),
            unsound={one.modality: one.refusal for one in by_size if one.refusal and one.is_meant_as_volume},
        )

    @cached_property
    def marks(self) -> Marks:
        instances = [instance for entry in self.entries.values() for instance in entry.instances]
        return read_marks(instances, self._series_under)

    @cached_property
    def drawable(self) -> Mapping[str, Entry]:
        """The CT and MR series on which a reader can draw, by UID: sound volumes, and single slices."""
        found = {}
        for uid, entry in self.entries.items():
            if entry.modality in MARKABLE_MODALITIES and entry.series:
                found[uid] = entry
            elif (
                entry.modality in MARKABLE_MODALITIES
                and len(slices := list(filter(is_slice, entry.instances))) == 1
            ):
                with suppress(NotEligible):
                    if len(frames := frames_of(slices[0])) == 1:
                        found[uid] = self._lone_slice(uid, frames[0])
        return found

    def used(self, uid: str) -> Entry:
        """Find the entry behind a `Series` that an analysis was given."""
        return self._lone_slices.get(uid) or self.entries[uid]

    def placed(self, mark: Mark) -> Mark:
        """Give an outline that a reader kept on the page the series on which they drew it."""
        entry = self.drawable.get(mark.series_uid) if mark.mask else None
        return replace(mark, series=entry.series) if entry else mark

    def _series_under(self, mark: Mark, frames: Sequence[Frame], named: set[str]) -> Series | None:
        """Find the CT or MR on which a mark was drawn.

        A slice that is in no sound volume, such as one of a second phase, stands alone for a mark that lies
        in it. Where the mark names no image that is here, its frame of reference must leave no doubt.
        """
        if frames:
            frame = min(frames, key=lambda one: abs((one.position_mm - mark.center_mm) @ one.normal))
            instance = frame.instance
            if instance.modality not in MARKABLE_MODALITIES or not is_slice(instance):
                return None
            entry = self.drawable.get(instance.series_uid)
            stacked = entry.stack.frames if entry and entry.stack else ()
            if entry and any(one.instance is instance and one.index == frame.index for one in stacked):
                return entry.series
            if not _lies_in(mark, frame):
                return None
            return self._lone_slice(f"{instance.series_uid}/{instance.uid}/{frame.index}", frame).series
        around = [
            series
            for entry in self.drawable.values()
            if (series := entry.series) and series.grid.holds(mark.center_mm)
            if series.frame_of_reference_uid and series.frame_of_reference_uid == mark.frame_of_reference_uid
        ]
        if named & self.entries.keys():
            around = [series for series in around if series.uid in named]
        elif named and len(around) > 1:
            return None
        return min(around, key=lambda series: series.grid.voxel_ml, default=None)

    def _lone_slice(self, key: str, frame: Frame) -> Entry:
        if key not in self._lone_slices:
            stack = _stack_of_one(frame)
            self._lone_slices[key] = Entry(key, (frame.instance,), stack, replace(series_of(stack), uid=key))
        return self._lone_slices[key]


def _lies_in(mark: Mark, frame: Frame) -> bool:
    inside_mm = [mark.mask.grid.to_patient(np.argwhere(mark.mask.values))] if mark.mask else []
    points_mm = np.concatenate([[mark.center_mm], *inside_mm, *mark.outlines_mm])
    return bool(np.ptp(points_mm @ frame.normal) < 0.4)


def _stack_of_one(frame: Frame) -> Stack:
    thickness_mm = float(np.clip(frame.tags.number("SliceThickness") or 1, 0.5, 20))
    slices = Slices(frame.position_mm[None], frame.grid(thickness_mm), True, thickness_mm)
    return Stack(frame.instance.modality, (frame,), slices, frame.tags.text("FrameOfReferenceUID"), None)


def _entry(uid: str, instances: tuple[Instance, ...]) -> Entry:
    try:
        stack = stack_of(instances)
        return Entry(uid, instances, stack, series_of(stack))
    except NotEligible as refusal:
        return Entry(uid, instances, refusal=str(refusal))


def _in_order(entries: list[Entry]) -> Iterator[Entry]:
    """Sort by time, series number and description. Only series that agree in all of them are decoded."""
    for _, group in groupby(sorted(entries, key=_heading), key=_heading):
        equals = list(group)
        yield from sorted(equals, key=_content) if len(equals) > 1 else equals


def _heading(entry: Entry) -> tuple[str, float, float, str, str]:
    frames = entry.stack.frames if entry.stack else ()
    tags = frames[0].tags if frames else entry.instances[0].tags
    return (
        entry.modality,
        min((frame.acquired_s for frame in frames), default=0.0),
        tags.number("SeriesNumber") or 0,
        tags.text("SeriesDescription"),
        entry.refusal or "",
    )


def _content(entry: Entry) -> tuple[list[bytes], bytes]:
    if entry.stack is None:
        return [], b""
    try:
        return fingerprints(entry.stack.frames), entry.stack.slices.grid.index_to_patient_mm.tobytes()
    except NotEligible:  # the analysis that loads it will say why
        return [], b""
