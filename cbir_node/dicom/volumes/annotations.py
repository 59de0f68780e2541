"""A mark as its file states it, and the words by which a lesion is told from an organ."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cbir_node.dicom.files.instances import Instance
from cbir_node.dicom.files.tags import Tags
from cbir_node.domain.listed_series import any_word
from cbir_node.domain.study import Subject
from cbir_node.imaging.volume import Volume

Points = NDArray[np.float64]

ORGAN = "measurement of an organ"
"""The name under which such a measurement is listed as not used."""

_LESION_CODES = {
    *("27925004", "M-03010", "RID3875"),  # nodule
    *("427359005", "786838002", "RID50149"),  # lung nodule
    *("4147007", "M-03000", "RID3874"),  # mass
    *("52988006", "M-01100", "RID38780"),  # lesion
    *("108369006", "M-8FFFF", "86049000", "M-80003"),  # neoplasm
}
_LESION_WORDS = re.compile(
    r"GTV|(?<![A-Z])(TUMOU?RS?|NODULES?|L[EÄ]SIONS?|MASS(ES)?|NEOPLASMS?|METASTA[A-Z]+|METS?|CANCER|CYSTS?"
    r"|ABSCESS|(?!STOMA|STROMA|HA?EMATOMA|ATHEROMA)[A-Z]{3,}OMAS?)(?![A-Z])",
    re.IGNORECASE,
)
_NODE_WORDS = re.compile(r"GTV[ _-]?N|(?<![A-Z])(LN|NODES?|NODAL)(?![A-Z])", re.IGNORECASE)
_DERIVED_WORDS = re.compile(
    r"[PCI]TV|IGTV|(?<![A-Z])(BED|RING|MINUS|NO(?!\.? ?\d)|NON|NORMAL)(?![A-Z])(?![ -]*(TARGET|ENHANC|SMALL))"
    r"|\+|(LUNG|LIVER|BRAIN)\w* ?- ?GTV",
    re.IGNORECASE,
)
"""Margins, and what planning subtracts a tumor from."""
_ORGAN_WORDS = any_word(
    "AORT[A-Z]*|AAA|ARTERY|VEIN|IVC|DUCT|CBD|VENTRICLES?|ATRIUM|HEART|CTR|TRACHEA|CANAL|MIDLINE|SHIFT|APPENDIX"
    "|ENDOMETRIUM|EFFUSION|SPLEEN|LIVER|KIDNEY|PROSTATE|UTERUS|BLADDER|THYROID|MUSCLE|FAT|BLOOD|BACKGROUND|NOISE"
)


@dataclass(frozen=True, slots=True)
class ImageReference:
    uid: str
    frame: int = 0
    """Within the instance, from 0."""


@dataclass(frozen=True, slots=True, eq=False)
class Graphic:
    """A point, a line or a closed outline."""

    points: Points
    """On an image, (n, 2) columns and rows from its top left corner. Otherwise (n, 3) millimeters."""
    is_closed: bool = False
    image: ImageReference | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Annotation:
    """One lesion's mark. Reading it takes only its own file's header, so the crawl needs no image for it."""

    subject: Subject
    images: tuple[ImageReference, ...]
    """Those that it was drawn on, as far as the file says."""
    frame_of_reference_uid: str = ""
    graphics: tuple[Graphic, ...] = ()
    load_mask: Callable[[Mapping[str, Instance]], Volume | None] | None = None
    """Takes the study's instances by UID. Gives None for an empty segment."""
    longest_step: float = 2.5
    """In slices of its series. Planes of the mask that lie further apart stand for one slice each."""


Content = list[Annotation | str]
"""What a file holds: its marks, and the name of each thing that is no lesion."""


def subject_of(words: str, code: str = "") -> Subject | None:
    """Tell from a name, and its code if it has one, what kind of lesion it names, if any."""
    if code not in _LESION_CODES and (_DERIVED_WORDS.search(words) or not _LESION_WORDS.search(words)):
        return None
    return Subject.LYMPH_NODE if _NODE_WORDS.search(words) else Subject.LESION


def measured_subject(words: str) -> Subject | None:
    """Tell what a measurement is of, from the words beside it. None stands for an organ."""
    if _NODE_WORDS.search(words):
        return Subject.LYMPH_NODE
    if _LESION_WORDS.search(words):
        return Subject.LESION
    return None if _ORGAN_WORDS.search(words) else Subject.UNNAMED


def references(items: list[Tags]) -> list[ImageReference]:
    """Read the items of a sequence of image references, with one reference for each frame that they name."""
    return [
        ImageReference(item.text("ReferencedSOPInstanceUID"), int(number) - 1)
        for item in items
        for number in item.numbers("ReferencedFrameNumber") or (1,)
    ]
