"""An entry in a patient's history, and the rules on whose it is and which version of it stands."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date
from enum import IntEnum, StrEnum, auto
from functools import lru_cache

from cbir_node.domain.patient import Patient
from cbir_node.domain.spelling import without_accents

MOST_LETTERS = 200_000
"""Of one entry's text, which is about sixty pages. The rest is cut off, and the text says so."""

_PATHOLOGY = re.compile(
    r"(?<![a-z])(?:(?:neuro)?path?olog|histo(?!r)|[cz]ytolog|anapath|autops)", re.IGNORECASE
)
_WRITTEN_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe", "æ": "ae"})
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Kind(StrEnum):
    RADIOLOGY = auto()
    PATHOLOGY = auto()
    REGISTRY = auto()
    REPORT = auto()
    """A result that does not say which department wrote it."""


class Status(IntEnum):
    """The statuses of a result, in the order in which it passes through them. The values are stored."""

    PRELIMINARY = 0
    FINAL = 1
    CORRECTED = 2
    WITHDRAWN = 3


@dataclass(frozen=True, slots=True)
class Entry:
    name: tuple[str, ...]
    """What its sender knows it by, which is the same for each of its versions."""
    patients: tuple[Patient, ...]
    """One person, under each ID that the sender gives."""
    kind: Kind
    day: date | None
    title: str
    text: str
    status: Status = Status.FINAL
    issued_at: float = 0
    """When this version was written, or else sent."""
    is_issue_stated: bool = False
    """Whether `issued_at` belongs to the result, and so stays the same when it is sent again."""
    study_keys: tuple[str, ...] = ()
    """The accessions and study UIDs of the examination that it reports on."""
    codes: tuple[str, ...] = ()
    """Its coded diagnoses and stages."""
    sites: tuple[str, ...] = ()
    """Its codes and words for the place of those."""
    replaces: tuple[tuple[str, ...], ...] = ()
    """The names of other entries that it withdraws."""


def mentions_pathology(title: str) -> bool:
    return _PATHOLOGY.search(title) is not None


def tidy(text: str, most: int = MOST_LETTERS) -> str:
    """Give a text without control characters, with plain line ends, and cut to a length."""
    lines = (_UNPRINTABLE.sub("", line).rstrip() for line in text[: 2 * most].splitlines())
    whole = re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
    is_cut = len(whole) > most or len(text) > 2 * most
    return f"{whole[:most]} [cut off after {most:,} characters]" if is_cut else whole


def supersedes(new: tuple[float, Status], old: tuple[float, Status]) -> bool:
    """Tell whether one version replaces another, from when each was issued and its status."""
    statuses = {new[1], old[1]}
    if len(statuses) == 2 and Status.PRELIMINARY in statuses and Status.WITHDRAWN not in statuses:
        return old[1] == Status.PRELIMINARY
    return new >= old


def has_sound_id(patient: Patient) -> bool:
    """Tell whether the ID could be DICOM's. A damaged one must not be tidied into someone else's."""
    return patient.has_id and patient.id.isprintable() and len(patient.id) <= 64


def may_be(one: Patient, other: Patient) -> bool:
    """Tell whether two records have one ID and nothing that conflicts. Müller may be written Mueller."""
    return one.has_id and not _respelled(one).conflicts_with(_respelled(other))


def is_linked(one: Patient, other: Patient) -> bool:
    """Tell whether two records are of one patient. A name or birth date may make up for a missing issuer."""
    return may_be(one, other) and (one.issuer == other.issuer or one.can_be_checked_against(other))


def is_about(stated: Patient, patient: Patient, holders: Collection[Patient]) -> bool:
    """Tell whether an entry that states one patient is about another, and can be about nobody else.

    `holders` are the patients of all studies with that ID.
    """
    fitting = [one for one in holders if is_linked(stated, one)]
    is_one_person = all(may_be(one, other) for one in fitting for other in fitting)
    return is_one_person and may_be(stated, patient) and any(is_linked(one, patient) for one in fitting)


@lru_cache(maxsize=1024)
def _respelled(patient: Patient) -> Patient:
    """Add the name's spellings in ASCII, to which many DICOM and HL7 systems are limited."""
    name = unicodedata.normalize("NFC", patient.name).casefold()
    spellings = map(without_accents, (name, name.translate(_WRITTEN_OUT)))
    return replace(patient, name="=".join([name, *spellings]))
