"""Who a patient is, when two records are the same person, and when one corrects another."""

import re
from dataclasses import dataclass, field, replace
from datetime import date
from difflib import SequenceMatcher

_PLACEHOLDERS = {"", "anon", "anonymous", "anonymized", "anonymised", "none", "noname", "removed", "unknown"}
_PLACEHOLDER_DATES = {"", "00000000", "00010101", "18000101", "18581117", "19000101"}
_CORRECTABLE = ("PatientName", "PatientBirthDate", "PatientSex")
_ALIKE = 0.8
"""The share of letters that two spellings of one name have in common."""


@dataclass(frozen=True, slots=True)
class Patient:
    """A patient as the headers state them. Any field may be empty."""

    id: str = ""
    issuer: str = ""
    name: str = ""
    birth_date: str = ""
    sex: str = ""

    @property
    def aliases(self) -> frozenset[str]:
        """The keys by which this patient is recognized. Two records that share one might be one person.

        This is the broad rule that keeps a patient out of their own list and out of a list twice. It
        ignores the issuer, because leaving out a stranger costs far less than listing the patient.
        """
        aliases = set()
        if self.id.strip():
            aliases.add(f"id {self.id.strip().casefold()}")
        if self._birth_date:
            aliases.update(f"born {self._birth_date} {name}" for name in self._names)
        return frozenset(aliases)

    @property
    def has_id(self) -> bool:
        return _letters(self.id) not in _PLACEHOLDERS

    @property
    def is_known_by_birth(self) -> bool:
        """Whether an alias rests on the birth date. A placeholder date, which thousands share, gives none."""
        return bool(self._birth_date and self._names)

    def is_same(self, other: "Patient") -> bool:
        """Apply the narrow rule for joining two studies: one issuer, one ID, and nothing that conflicts."""
        return self.has_id and self.issuer == other.issuer and not self.conflicts_with(other)

    def conflicts_with(self, other: "Patient") -> list[str]:
        """List the tags in which the two differ. What only one of them states is no conflict."""
        differs = {
            "PatientID": self.id != other.id,
            "IssuerOfPatientID": self.issuer and other.issuer and self.issuer != other.issuer,
            "PatientName": self._names and other._names and self._names.isdisjoint(other._names),
            "PatientBirthDate": self._birth_date and other._birth_date not in ("", self._birth_date),
            "PatientSex": {self.sex.upper(), other.sex.upper()} == {"F", "M"},
        }
        return [tag for tag, is_different in differs.items() if is_different]

    def can_be_checked_against(self, other: "Patient") -> bool:
        """Tell whether both state a name, or both a birth date."""
        return bool((self._names and other._names) or (self._birth_date and other._birth_date))

    def is_corrected_by(self, other: "Patient", *, is_same_image: bool) -> bool:
        """Tell whether another record corrects this one, and is not someone else's.

        The same image again may correct one of name, birth date and sex under the same ID. A new image
        proves less: it may only respell the name, or change the family name or the given name.
        """
        tags = self.conflicts_with(other)
        if not self.has_id or len(tags) != 1:
            return False
        if is_same_image:
            return tags[0] in _CORRECTABLE
        return tags == ["PatientName"] and self._resembles(other)

    def _resembles(self, other: "Patient") -> bool:
        parts = [{_letters(part) for part in re.split("[=^]", one.name)[:2]} for one in (self, other)]
        shares_part = bool((parts[0] & parts[1]) - _PLACEHOLDERS and self._birth_date and other._birth_date)
        spellings = (SequenceMatcher(None, one, two) for one in self._names for two in other._names)
        return shares_part or any(pair.ratio() >= _ALIKE for pair in spellings)

    def completed_by(self, other: "Patient") -> "Patient":
        """Fill in what this record leaves open from another record of the same patient."""
        return Patient(
            self.id,
            self.issuer or other.issuer,
            self.name if self._names or not other._names else other.name,
            self.birth_date if self._birth_date or not other._birth_date else other.birth_date,
            self.sex or other.sex,
        )

    @property
    def _names(self) -> set[str]:
        """Family and given name in each script, without case, spacing or punctuation."""
        names = {_letters("".join(script.split("^")[:2])) for script in self.name.split("=")}
        return names - _PLACEHOLDERS

    @property
    def _birth_date(self) -> str:
        digits = re.sub(r"\D", "", self.birth_date)
        return "" if digits in _PLACEHOLDER_DATES or len(digits) != 8 else digits


@dataclass(frozen=True, slots=True)
class StudyIdentity:
    """Whose study it is, and of which order and day. The catalog holds it, and reports are made from it."""

    patient: Patient
    accession: str = ""
    day: date | None = None
    former: tuple[Patient, ...] = field(default=(), compare=False)
    """Other patients that its images may still name, since a correction does not rewrite them."""

    def was_of(self, patient: Patient) -> bool:
        return any(not one.conflicts_with(patient) for one in self.former)

    def completed_by(self, other: "StudyIdentity") -> "StudyIdentity":
        patient = self.patient.completed_by(other.patient)
        return StudyIdentity(patient, self.accession or other.accession, self.day or other.day, self.former)

    def after_new_image(self, stated: "StudyIdentity") -> "StudyIdentity | None":
        """Give the identity once an image that the study did not have joins it, or None if it must not."""
        if not self.patient.conflicts_with(stated.patient):
            return self.completed_by(stated)
        if stated.patient.id == self.patient.id and self.was_of(stated.patient):
            return self
        if self.patient.is_corrected_by(stated.patient, is_same_image=False):
            return replace(self, patient=stated.patient.completed_by(self.patient)).completed_by(stated)
        return None

    def after_same_image(self, stated: "StudyIdentity", before: "StudyIdentity") -> "StudyIdentity | None":
        """Give the identity once an image comes again, or None if it now names someone else.

        Only what the image states otherwise than `before` is a correction. So an old copy undoes none, and
        series with different accessions do not take turns.
        """
        patient = self.patient
        if stated.patient != before.patient:
            is_correction = patient.is_corrected_by(stated.patient, is_same_image=True)
            if patient.conflicts_with(stated.patient) and not is_correction:
                return None
            patient = stated.patient.completed_by(patient)
        accession = stated.accession if stated.accession != before.accession else ""
        day = stated.day if stated.day != before.day else None
        return StudyIdentity(patient, accession or self.accession, day or self.day, self.former)


def age_years(born: date | None, day: date | None) -> int | None:
    return int((day - born).days / 365.25) if day and born else None


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold()
