"""The retained CT and MR series of a study, decoded so that a reader can scroll through them and draw."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cbir_node.analyses.closeups import ANY_CT_WINDOWS, Closeup, Layer, Window
from cbir_node.dicom.files.instances import read_instance
from cbir_node.dicom.volumes.content import pixel_digest
from cbir_node.dicom.volumes.inventory import Entry, Inventory
from cbir_node.domain.study import Series
from cbir_node.errors import NotFound, Refused
from cbir_node.extents import Extent
from cbir_node.imaging.volume import Volume
from cbir_node.services.access import audit
from cbir_node.services.node import Node
from cbir_node.services.reader.closeups import packed
from cbir_node.services.search.study_keys import require_study
from cbir_node.store.queries import studies
from cbir_node.store.tables.studies import StudyRow

MODALITIES = ("CT", "MR")
_MR_TOP_PERCENTILE = 99.7
_MR_WINDOWS = {"Default": 1.0, "Brighter": 0.6, "Darker": 1.5}


@dataclass(frozen=True, slots=True, eq=False)
class Decoded:
    image: Volume
    """In the series' own order of axes, so that its first index counts the acquired slices."""
    windows: Mapping[str, Window]
    digest: str
    """Of its pixels, by which a copy under another patient is known."""

    def slice_at(self, number: int) -> Volume:
        """Cut out one slice. They are counted from the feet, the front or the right."""
        count = len(self.image.values)
        if not 0 <= number < count:
            raise NotFound(f"The series has slices 0 to {count - 1}.")
        index = number if max(self.image.index_to_patient_mm[:3, 0], key=abs) > 0 else count - 1 - number
        return self.image.cropped((slice(index, index + 1), slice(None), slice(None)))


@dataclass(frozen=True, slots=True, eq=False)
class Opened:
    """One series of a study, among those on which a reader can draw."""

    study: StudyRow
    series: Series
    entry: Entry
    offered: list[Series]
    """All of them: first those that an analysis used, and then the longest."""

    @property
    def decoded(self) -> Decoded:
        return _decoder(self.entry).result()

    @property
    def was_analyzed(self) -> bool:
        """Whether an analysis used this series, or another in its frame of reference."""
        used = _used(self.study)
        return any(one.uid in used and self._lies_like(one) for one in self.offered)

    @property
    def usual_window(self) -> str | None:
        """The window to begin with, where that is not the first."""
        return "Brain" if self.series.body_part in ("HEAD", "BRAIN") else None

    def _lies_like(self, other: Series) -> bool:
        frame = self.series.frame_of_reference_uid
        return other is self.series or (bool(frame) and frame == other.frame_of_reference_uid)


def open_series(node: Node, study_id: int, series_uid: str | None = None) -> Opened:
    """Find a series of a study by its UID, or else the first that is offered. Only headers are read."""
    with node.database.reading() as session:
        study = require_study(session, study_id)
        rows = [row for row in studies.instances(session, study_id) if not row.set_aside]
    if not rows:
        raise Refused("The study's images are no longer retained. Fetch the study, or send it again.")
    inventory = _inventory(tuple(row.record(node.spool).extent for row in rows if row.modality in MODALITIES))
    entries, used = inventory.drawable, _used(study)
    offered = [entry.series for entry in entries.values() if entry.series]
    offered.sort(key=lambda one: (one.uid not in used, one.modality, -one.grid.shape[0]))
    if not offered:
        refusals = dict.fromkeys(entry.refusal for entry in inventory.entries.values() if entry.refusal)
        raise Refused(" ".join(["The study has no CT or MR series that can be shown.", *list(refusals)[:3]]))
    series = next((one for one in offered if series_uid in (None, one.uid)), None)
    if series is None:
        raise NotFound("The study has no such CT or MR series.")
    return Opened(study, series, entries[series.uid], offered)


def slice_voxels(node: Node, actor: audit.Actor, study_id: int, series_uid: str | None, number: int) -> bytes:
    """Pack one of a series' own slices for the page."""
    opened = open_series(node, study_id, series_uid)
    decoded, modality = opened.decoded, opened.series.modality
    one = decoded.slice_at(number)
    audit.saw(node, actor, {audit.IMAGES: [study_id]})
    size = np.array(one.values.shape)
    middle_mm, width_mm = one.grid.to_patient((size - 1) / 2), (size * one.grid.spacing_mm)[1:].max()
    layer = Layer(modality, one, "HU" if modality == "CT" else "", decoded.windows)
    return packed({0: Closeup(tuple(middle_mm), float(width_mm), layer)})


def _used(study: StudyRow) -> set[str]:
    return {series["series_uid"] for series in study.series if series["used"]}


@lru_cache(maxsize=4)
def _inventory(extents: tuple[Extent, ...]) -> Inventory:
    return Inventory.of(map(read_instance, extents))


class _Decoder:
    """Decodes one series once, however many of its slices are asked for at the same time."""

    def __init__(self, entry: Entry) -> None:
        self._entry, self._lock = entry, threading.Lock()
        self._decoded: Decoded | None = None

    def result(self) -> Decoded:
        series, stack = self._entry.series, self._entry.stack
        assert series and stack
        with self._lock:
            if self._decoded is None:
                image = series.load()
                self._decoded = Decoded(image, _windows(series, image), pixel_digest(stack.frames))
            return self._decoded


_decoder = lru_cache(maxsize=3)(_Decoder)


def _windows(series: Series, image: Volume) -> Mapping[str, Window]:
    if series.modality == "CT":
        return ANY_CT_WINDOWS
    sample = image.values[:: 1 + len(image.values) // 20, ::2, ::2]
    low = min(float(sample.min()), 0.0)
    span = float(np.percentile(sample, _MR_TOP_PERCENTILE)) - low or 1.0
    return {name: (low, low + span * factor) for name, factor in _MR_WINDOWS.items()}
