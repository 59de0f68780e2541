"""The retained CT and MR series of a study, decoded so that a reader can scroll through them and draw."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from cbir_node.analyses.closeups import ANY_CT_WINDOWS, Closeup, Layer, Window, mr_windows
from cbir_node.dicom.files.instances import read_instance
from cbir_node.dicom.volumes.content import pixel_digest
from cbir_node.dicom.volumes.inventory import Entry, Inventory
from cbir_node.domain.listed_series import MARKABLE_MODALITIES
from cbir_node.domain.study import Series
from cbir_node.errors import NotFound, Refused
from cbir_node.expiring import Expiring
from cbir_node.extents import Extent
from cbir_node.imaging.volume import Volume
from cbir_node.services.access import audit
from cbir_node.services.node import Node
from cbir_node.services.reader.closeups import packed
from cbir_node.services.search.study_keys import require_study
from cbir_node.store.queries import studies
from cbir_node.store.tables.studies import StudyRow

_MR_TOP_PERCENTILE = 99.7


@dataclass(frozen=True, slots=True, eq=False)
class Opened:
    """One series of a study, among those on which a reader can draw."""

    study: StudyRow
    series: Series
    entry: Entry
    offered: list[Series]
    """All of them: first those that an analysis used, and then the longest."""

    def image_around(self, index: int) -> Volume:
        """Decode the series, or of a long one a part with this slice in its middle half."""
        return _decoder(self.series, *self.series.slab_around(index)).image()

    def slice_at(self, number: int) -> Volume:
        """Decode one of the acquired slices. They are counted from the feet, the front or the right."""
        grid = self.series.grid
        if not 0 <= number < (count := grid.shape[0]):
            raise NotFound(f"The series has slices 0 to {count - 1}.")
        index = number if max(grid.index_to_patient_mm[:3, 0], key=abs) > 0 else count - 1 - number
        if self.series.load_span:
            return self.series.load_slices(slice(index, index + 1))
        image = self.image_around(index)
        own = round(image.grid.to_index(grid.to_patient((index, 0, 0)))[0])
        return image.cropped((slice(own, own + 1), slice(None), slice(None)))

    def digest(self) -> str:
        """Hash its pixels, by which a copy under another patient is known."""
        assert self.entry.stack
        return pixel_digest(self.entry.stack.frames)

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
    inventory = _inventory(
        tuple(row.record(node.spool).extent for row in rows if row.modality in MARKABLE_MODALITIES)
    )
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
    one, modality = opened.slice_at(number), opened.series.modality
    audit.saw(node, actor, {audit.IMAGES: [study_id]})
    size = np.array(one.values.shape)
    middle_mm, width_mm = one.grid.to_patient((size - 1) / 2), (size * one.grid.spacing_mm)[1:].max()
    layer = (
        Layer("CT", one, "HU", ANY_CT_WINDOWS) if modality == "CT" else Layer("MR", one, "", _mr_windows(one))
    )
    return packed({0: Closeup(tuple(middle_mm), float(width_mm), layer)})


def _used(study: StudyRow) -> set[str]:
    return {series["series_uid"] for series in study.series if series["used"]}


def _read_inventory(extents: tuple[Extent, ...]) -> Inventory:
    return Inventory.of(map(read_instance, extents))


class _Decoder:
    """Decodes a run of slices once, however many requests ask for it at the same time."""

    def __init__(self, series: Series, start: int, stop: int) -> None:
        self._load = cache(partial(series.load_slices, slice(start, stop)))
        self._lock = threading.Lock()

    def image(self) -> Volume:
        with self._lock:
            return self._load()


_inventory = Expiring(_read_inventory, most=4)
_decoder = Expiring(_Decoder, most=2)


def _mr_windows(one: Volume) -> Mapping[str, Window]:
    """Make windows for a slice of an MR. The page keeps those of its first slice, the middle one."""
    low = min(float(one.values.min()), 0.0)
    span = float(np.percentile(one.values[0, ::2, ::2], _MR_TOP_PERCENTILE)) - low or 1.0
    return mr_windows(low, span)
