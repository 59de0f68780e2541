"""The tables of studies and of the instances that the spool holds for them."""

from dataclasses import astuple
from datetime import date
from typing import Any

from sqlalchemy import BigInteger, Index, Integer, event, func, select
from sqlalchemy.orm import Mapped, column_property, mapped_column, relationship

from cbir_node.domain.patient import Patient, StudyIdentity
from cbir_node.domain.reasons import Reason
from cbir_node.domain.spelling import search_words
from cbir_node.extents import Extent
from cbir_node.store.files.spool import Record, Spool
from cbir_node.store.tables.base import NEVER_REUSE_IDS, Row, owned_by
from cbir_node.store.tables.results import ResultRow


class ScanRow(Row):
    """The digest of the pixels of a series that an analysis used. It finds the scan under any other UIDs."""

    __tablename__ = "scans"

    study_id: Mapped[int] = owned_by("studies", primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True, index=True)


class StudyRow(Row):
    __tablename__ = "studies"
    __table_args__ = (Index(None, "state", "is_retained", "changed_at"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    """Says nothing about the patient, so logs follow a study by it."""
    uid: Mapped[str] = mapped_column(unique=True)
    accession: Mapped[str] = mapped_column(index=True)
    day: Mapped[date | None] = mapped_column(index=True)
    description: Mapped[str]
    patient_id: Mapped[str] = mapped_column(index=True)
    issuer: Mapped[str]
    name: Mapped[str]
    birth_date: Mapped[str] = mapped_column(index=True)
    sex: Mapped[str]
    search_words: Mapped[str] = mapped_column(index=True, server_default="")
    """Its name, accession and patient ID in plain words. They are set whenever the row is written."""
    age_years: Mapped[int | None]
    former_patients: Mapped[list[Any]] = mapped_column(default=list, server_default="[]")
    """The fields of each of `StudyIdentity.former`. Only `intake/identity.py` changes a study's identity."""
    scans: Mapped[str | None] = column_property(
        select(func.aggregate_strings(ScanRow.digest, " ")).where(ScanRow.study_id == id).scalar_subquery(),
        expire_on_flush=False,
    )

    source: Mapped[str]
    """A `spool.Source`. Once a study has been sent, it stays `sent`."""
    state: Mapped[str]
    """Only `services/states.py` sets it, the reason and `changed_at`."""
    reason: Mapped[Reason | None]
    changed_at: Mapped[float] = mapped_column(index=True)
    settles_at: Mapped[float | None]
    urgency: Mapped[int | None]
    """The `Priority` of its next analysis, if the order is urgent or a reader waits for it."""
    was_proven_complete: Mapped[bool] = mapped_column(default=False)
    is_retained: Mapped[bool] = mapped_column(default=True)
    set_aside: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """How many instances were set aside, by reason."""
    purged_series: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """The instance count, by UID, of each series that must come again before the study is analyzed again."""

    refusal: Mapped[Reason | None]
    """Why no analysis took the study."""
    series: Mapped[list[Any]] = mapped_column(default=list)
    notes: Mapped[list[Any]] = mapped_column(default=list)
    """Sentences about the study as a whole. Each result has its own too."""

    results: Mapped[list[ResultRow]] = relationship(
        lazy="selectin", order_by=ResultRow.place, cascade="all, delete-orphan", passive_deletes=True
    )

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The findings of all the study's results as JSON, in the order of the report."""
        return [one for row in self.results for one in row.shown["findings"]]

    @property
    def all_notes(self) -> list[str]:
        return list(
            dict.fromkeys([*(note for row in self.results for note in row.shown["notes"]), *self.notes])
        )

    @property
    def patient(self) -> Patient:
        return Patient(self.patient_id, self.issuer, self.name, self.birth_date, self.sex)

    @patient.setter
    def patient(self, patient: Patient) -> None:
        self.patient_id, self.issuer, self.name = patient.id, patient.issuer, patient.name
        self.birth_date, self.sex = patient.birth_date, patient.sex

    @property
    def identity(self) -> StudyIdentity:
        former = tuple(Patient(*fields) for fields in self.former_patients or ())
        return StudyIdentity(self.patient, self.accession, self.day, former)

    @identity.setter
    def identity(self, identity: StudyIdentity) -> None:
        self.patient, self.accession, self.day = identity.patient, identity.accession, identity.day
        self.former_patients = [list(astuple(patient)) for patient in identity.former]

    @property
    def aliases(self) -> frozenset[str]:
        """The keys by which the patient's other studies are found.

        Studies that share an alias might be of one patient: by their headers, or by the same pixels.
        """
        return study_aliases(self.id, self.patient, self.scans)


PATIENT_COLUMNS = StudyRow.patient_id, StudyRow.issuer, StudyRow.name, StudyRow.birth_date, StudyRow.sex
"""In the order of a `Patient`'s fields."""


def study_aliases(study_id: int, patient: Patient, scans: str | None) -> frozenset[str]:
    """Compute `StudyRow.aliases` from a study's columns."""
    return patient.aliases | {f"study {study_id}", *(f"scan {digest}" for digest in (scans or "").split())}


class ConflictRow(Row):
    """Images that were set aside because they contradict their study, for an administrator to decide on."""

    __tablename__ = "conflicts"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = owned_by("studies", index=True)
    reason: Mapped[str]
    patient: Mapped[list[Any]]
    """The fields of the patient whom the images name."""
    accession: Mapped[str]
    day: Mapped[date | None]
    is_same_scan: Mapped[bool]
    """Whether they are the study's own images under another patient. Its reports are held meanwhile."""
    instances: Mapped[int]
    is_open: Mapped[bool]

    study: Mapped[StudyRow] = relationship(lazy="joined", innerjoin=True)

    @property
    def stated(self) -> StudyIdentity:
        return StudyIdentity(Patient(*self.patient), self.accession, self.day)


@event.listens_for(StudyRow, "before_insert")
@event.listens_for(StudyRow, "before_update")
def _spell(_mapper: object, _connection: object, study: StudyRow) -> None:
    study.search_words = search_words(study.name, study.accession, study.patient_id)


class SpoolFileRow(Row):
    __tablename__ = "spool_files"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = owned_by("studies", index=True)
    name: Mapped[str] = mapped_column(unique=True)
    catalogued_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    is_final: Mapped[bool] = mapped_column(default=False)


class InstanceRow(Row):
    __tablename__ = "instances"
    __table_args__ = (Index(None, "study_id", "uid"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    study_id: Mapped[int] = owned_by("studies")
    uid: Mapped[str]
    series_uid: Mapped[str]
    modality: Mapped[str]
    heights_mm: Mapped[list[Any]]
    """The z of each CT or PET slice in it, from which a study is known to be complete."""
    file: Mapped[str]
    offset: Mapped[int] = mapped_column(BigInteger)
    length: Mapped[int] = mapped_column(BigInteger)
    checksum: Mapped[bytes]
    set_aside: Mapped[str | None]
    """Why it takes no part in the study."""
    conflict_id: Mapped[int | None]

    def record(self, spool: Spool) -> Record:
        return Record(Extent(spool.path(self.file), self.offset, self.length), self.checksum)
