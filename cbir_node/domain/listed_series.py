"""What is known of a series before its pixels are read: from an archive's list, or as its images arrive."""

import re
from dataclasses import dataclass

IMAGE_MODALITIES = ("CT", "PT", "MR")
"""Those that the node can turn into volumes."""
MARKABLE_MODALITIES = ("CT", "MR")
"""Those on which a reader can mark a lesion."""
LIMBS = frozenset({"ANKLE", "ARM", "ELBOW", "EXTREMITY", "FOOT", "HAND", "HIP", "KNEE", "LEG", "WRIST"})
"""Values of BodyPartExamined."""


@dataclass(frozen=True, slots=True)
class ListedSeries:
    """A series in an archive's answer. What the archive leaves out is empty."""

    modality: str
    description: str
    body_part: str


@dataclass(frozen=True, slots=True)
class SeriesSigns:
    """What any one image of a CT or PET series says about the rest."""

    frame_of_reference_uid: str
    body_part: str
    mentions_pet: bool
    is_corrected: bool
    has_suv: bool
    stated_slices: int | None


@dataclass(frozen=True, slots=True)
class ArrivedSeries:
    """The axial CT or PET slices of one series that have arrived so far."""

    modality: str
    signs: SeriesSigns
    slices: int
    low_mm: float
    high_mm: float
    step_mm: float
    is_unbroken: bool

    @property
    def length_mm(self) -> float:
        return self.high_mm - self.low_mm


@dataclass(frozen=True, slots=True)
class Wait:
    """What an analysis makes of the series that have arrived. By default it cannot tell."""

    is_whole: bool = False
    """Whether they prove that it has all that it needs."""
    awaited: str | None = None
    """The series that must still come, as a reader would name it."""


def any_word(pattern: str) -> re.Pattern[str]:
    """Compile a search for whole words in a series' description, where digits and `_` part words too."""
    return re.compile(rf"(?<![A-Z])({pattern})(?![A-Z])", re.IGNORECASE)
