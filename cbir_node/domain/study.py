"""What `dicom/` hands to the analyses: plain facts about each series, and a way to load it."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from cbir_node.domain.footprint import EARNEST_OVERLAP, Footprint, overlap
from cbir_node.imaging.cores import Once
from cbir_node.imaging.volume import Grid, Volume

FDG = "FDG"
Made = TypeVar("Made")

_MOST_SLAB_VOXELS = 160_000_000
"""They take 640 MB."""


@dataclass(frozen=True, slots=True)
class PetFacts:
    tracer: str | None
    """`FDG`, the name of another tracer, or None where the headers name none."""
    suv_refusal: str | None
    """Why the values cannot be given as SUV, naming the tag. None where they can."""
    weight_kg: float | None = None
    height_cm: float | None = None
    sex: str | None = None
    """`M`, `F` or `O`. Like the weight, the height and the uptake time, it is None where it is unknown."""
    uptake_minutes: float | None = None
    """From the injection to the start of the acquisition."""
    reconstruction: str = ""
    """The scanner's own name for its method, such as `PSF+TOF 2i21s`."""


@dataclass(frozen=True, slots=True)
class MrFacts:
    """The facts about an MR sequence. Each is empty or None where the headers are silent."""

    acquisition_type: str = ""
    scanning_sequence: tuple[str, ...] = ()
    contrast: str = ""
    echo_ms: float | None = None
    inversion_ms: float | None = None
    repetition_ms: float | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Series:
    """A CT, MR or attenuation-corrected PET series that forms one sound volume.

    Scouts, uncorrected PET, series with a missing slice and the like never get this far. Only a
    `Mark` may bring a single slice.
    """

    uid: str
    modality: str
    """`CT`, `PT` or `MR`."""
    frame_of_reference_uid: str
    """Empty where the series states none, and then it is shared with no other series."""
    grid: Grid
    """Where the loaded volume will lie. Its axes are the series' own: see `Volume.canonical`."""
    largest_step_mm: float
    """The largest distance between neighboring slices, as they were sent."""
    load: Callable[[], Volume]
    """Decodes the pixels to HU, SUVbw or MR values. Raises `NotEligible` where the SUV is doubtful."""
    load_relative: Callable[[], Volume]
    """Like `load`, but a PET needs no SUV and is only proportional to activity."""
    description: str = ""
    body_part: str = ""
    image_type: tuple[str, ...] = ()
    kernel: str = ""
    thickness_mm: float | None = None
    """Of each slice. It is more than the step where slices overlap."""
    is_spectral: bool = False
    """Whether a CT is a monoenergetic or material image, and not a conventional one."""
    energy_kev: float | None = None
    has_contrast_agent: bool | None = None
    """Whether the headers name an agent, or say that none was given. None where they are silent."""
    protocol: str = ""
    """The names of the protocol and the study."""
    is_lossy: bool = False
    manufacturer: str = ""
    model: str = ""
    """The scanner's, as the headers spell them."""
    pet: PetFacts | None = None
    mr: MrFacts | None = None
    load_span: Callable[[slice], Volume] | None = None
    """Set where some slices can be decoded without the rest. `load_slices` is the way to use it."""

    @property
    def space_uid(self) -> str:
        """What its coordinates are relative to. Equal coordinates in two spaces are not one place."""
        return self.frame_of_reference_uid or self.uid

    def slab_around(self, index: float) -> tuple[int, int]:
        """Choose the slices to load for a lesion: all, or of a long series a run with it near the middle."""
        slices, rows, columns = self.grid.shape
        most = min(slices, max(_MOST_SLAB_VOXELS // (rows * columns), 4))
        half = max(most // 2, 1)
        start = min(max((round(index / half) - 1) * half, 0), slices - most)
        return start, start + most

    def load_slices(self, span: slice) -> Volume:
        """Like `load`, for a run of the grid's first index."""
        if self.load_span:
            return self.load_span(span)
        return self.load().cropped((span, slice(None), slice(None)))


class Subject(Enum):
    """What a mark's file says that it is of."""

    LESION = auto()
    LYMPH_NODE = auto()
    UNNAMED = auto()
    """A bare measurement, which need not be of anything abnormal."""


@dataclass(frozen=True, slots=True, eq=False)
class Mark:
    """A lesion that a reader marked: by a mask, by lines on slices, or by its center alone."""

    series_uid: str
    """The series that holds the mark, or the images on which a reader set it on the lookup page."""
    frame_of_reference_uid: str
    center_mm: tuple[float, float, float]
    mask: Volume | None
    calipers_mm: tuple[NDArray[np.float64], ...] = ()
    """Each (2, 3), the longest first."""
    outlines_mm: tuple[NDArray[np.float64], ...] = ()
    """Closed polygons, each (n, 3) on one slice."""
    subject: Subject = Subject.LESION
    series: Series | None = None
    """The CT or MR on which it was drawn, if that is known. It may be a single slice."""

    @classmethod
    def of_mask(cls, series_uid: str, frame_of_reference_uid: str, mask: Volume) -> "Mark":
        x, y, z = mask.grid.to_patient(np.argwhere(mask.values).mean(axis=0)).tolist()
        return cls(series_uid, frame_of_reference_uid, (x, y, z), mask)

    @property
    def space_uid(self) -> str:
        """As `Series.space_uid`."""
        return self.frame_of_reference_uid or self.series_uid

    @property
    def is_from_page(self) -> bool:
        return self.series is not None and self.series.uid == self.series_uid

    @property
    def length_mm(self) -> float:
        """About how far its longest line reaches. 0 if it has none."""
        lines = (*self.calipers_mm, *self.outlines_mm)
        from_middles = (one - (one.min(axis=0) + one.max(axis=0)) / 2 for one in lines)
        return max((2 * float(np.linalg.norm(one, axis=1).max()) for one in from_middles), default=0)


@dataclass(frozen=True, slots=True, eq=False)
class StudyImages:
    series: tuple[Series, ...]
    """In an order that follows from their content, so that no UID and no order of arrival breaks a tie."""
    load_marks: Callable[[], tuple[Mark, ...]] = field(default=tuple)
    """Those in the study's files, and then readers' marks from the lookup page, the oldest first."""
    dismissed: tuple[Footprint, ...] = ()
    """The findings of this analysis that a reader has called false."""
    age_years: int | None = None
    sex: str = ""
    """`F`, `M`, `O` or empty."""
    unsound: Mapping[str, str] = field(default_factory=dict)
    """By modality, why the largest series that is not among `series` makes no volume."""
    _made: dict[Hashable, Once[Any]] = field(default_factory=dict)

    def is_dismissed(self, mask: Volume, series: Series) -> bool:
        """Tell whether a reader has called the lesion with this outline, in this series' space, false."""
        if not self.dismissed or not mask.values.any():
            return False
        footprint = Footprint.of_mask(mask, series.space_uid)
        return any(overlap(footprint, dismissed) >= EARNEST_OVERLAP for dismissed in self.dismissed)

    def once(self, make: Callable[["StudyImages"], Made]) -> Made:
        """Return `make(self)`, which is computed once for all the analyses that are given the same series.

        So `make` must read neither the marks nor the dismissals.
        """
        return cast(Made, self._made.setdefault((make, self.series), Once()).get(lambda: make(self)))

    def of(self, modality: str) -> list[Series]:
        return [series for series in self.series if series.modality == modality]
