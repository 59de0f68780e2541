"""The catalog's tables. Times are seconds since the epoch. A change here needs a file in `migrations/`."""

from datetime import date
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from cbir_node.extents import Extent
from cbir_node.patients import Patient
from cbir_node.store.spool import Record, Spool


class State(StrEnum):
    RECEIVING = "receiving"
    QUEUED = "queued"
    ANALYZING = "analyzing"
    ANALYZED = "analyzed"
    REPORTED = "reported"
    NOT_ELIGIBLE = "not_eligible"
    FAILED = "failed"


UNFINISHED = (State.RECEIVING, State.QUEUED, State.ANALYZING)


class Delivery(StrEnum):
    KEPT = "kept"
    """Made while no peer was set to receive it."""
    WAITING = "waiting"
    SENT = "sent"
    REFUSED = "refused"


class Row(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {str: Text, float: Double, list[Any]: JSON, dict[str, Any]: JSON}


def owned_by(table: str, **options: Any) -> Any:
    """A column whose row is deleted with the row that it points to."""
    return mapped_column(ForeignKey(f"{table}.id", ondelete="CASCADE"), **options)


NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


class StudyRow(Row):
    __tablename__ = "studies"
    __table_args__ = (Index(None, "state", "is_retained", "changed_at"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    """Says nothing about the patient, so logs follow a study by it."""
    uid: Mapped[str] = mapped_column(unique=True)
    accession: Mapped[str] = mapped_column(index=True)
    day: Mapped[date | None]
    description: Mapped[str]
    patient_id: Mapped[str] = mapped_column(index=True)
    issuer: Mapped[str]
    name: Mapped[str]
    birth_date: Mapped[str] = mapped_column(index=True)
    sex: Mapped[str]
    age_years: Mapped[int | None]

    source: Mapped[str]
    """A `spool.Source`. Once a study has been sent, it stays `sent`."""
    state: Mapped[str]
    reason: Mapped[str | None]
    changed_at: Mapped[float] = mapped_column(index=True)
    settles_at: Mapped[float | None]
    was_proven_complete: Mapped[bool] = mapped_column(default=False)
    is_retained: Mapped[bool] = mapped_column(default=True)
    set_aside: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """How many instances were set aside, by reason."""
    purged_series: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """The instance count, by UID, of each series that must come again before the study is analyzed again."""

    analysis: Mapped[str | None]
    refusal: Mapped[str | None]
    """Why no analysis took the study."""
    series: Mapped[list[Any]] = mapped_column(default=list)
    findings: Mapped[list[Any]] = mapped_column(default=list)
    notes: Mapped[list[Any]] = mapped_column(default=list)

    @property
    def patient(self) -> Patient:
        return Patient(self.patient_id, self.issuer, self.name, self.birth_date, self.sex)

    @patient.setter
    def patient(self, patient: Patient) -> None:
        self.patient_id, self.issuer, self.name = patient.id, patient.issuer, patient.name
        self.birth_date, self.sex = patient.birth_date, patient.sex

    @property
    def aliases(self) -> frozenset[str]:
        """A study without a patient ID is still the same patient as itself."""
        return self.patient.aliases | {f"study {self.id}"}

    def enter(self, state: State, now: float, reason: str | None = None) -> None:
        self.state, self.reason, self.changed_at = state, reason, now


class SpoolFileRow(Row):
    __tablename__ = "spool_files"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = owned_by("studies", index=True)
    name: Mapped[str] = mapped_column(unique=True)
    catalogued_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    is_final: Mapped[bool] = mapped_column(default=False)


class InstanceRow(Row):
    __tablename__ = "instances"
    __table_args__ = (Index(None, "study_id", "uid"),)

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

    def record(self, spool: Spool) -> Record:
        return Record(Extent(spool.path(self.file), self.offset, self.length), self.checksum)


class JobRow(Row):
    """Work that is waiting or running. The row is deleted in the transaction that stores its result."""

    __tablename__ = "jobs"
    __table_args__ = (UniqueConstraint("kind", "subject"), Index(None, "priority", "due_at"))

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    subject: Mapped[int]
    """The id of the row that the kind works on."""
    priority: Mapped[int]
    due_at: Mapped[float]
    attempts: Mapped[int] = mapped_column(default=0)
    """Those that have failed."""
    holder: Mapped[str | None] = mapped_column(index=True)
    heartbeat_at: Mapped[float | None]


class CaseRow(Row):
    __tablename__ = "cases"
    __table_args__ = (Index(None, "analysis", "feature_version", "group", "changed"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    study_id: Mapped[int] = owned_by("studies", index=True)
    partner_id: Mapped[int | None] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), index=True)
    """The second study of a pair."""
    analysis: Mapped[str]
    feature_version: Mapped[int]
    group: Mapped[str]
    anchor: Mapped[int | None]
    findings: Mapped[list[Any]]
    label: Mapped[str | None]
    is_current: Mapped[bool]
    """False once re-analysis no longer gives it. The row stays, because reports hold its key."""
    is_in_pair: Mapped[bool] = mapped_column(default=False)
    is_hidden: Mapped[bool] = mapped_column(default=False)
    """Whether its study has left the archive."""
    changed: Mapped[int] = mapped_column(BigInteger)
    """The index's clock at the last change, by which a process that holds the index in memory catches up."""
    working_set: Mapped[str]
    """The name of its file in the study's folder."""
    descriptors: Mapped[bytes] = mapped_column(deferred=True)

    study: Mapped[StudyRow] = relationship(foreign_keys=[study_id], lazy="joined", innerjoin=True)

    @classmethod
    def is_of(cls, analysis: str, feature_version: int) -> ColumnElement[bool]:
        return (cls.analysis == analysis) & (cls.feature_version == feature_version)

    @property
    def study_ids(self) -> list[int]:
        return [self.study_id, *filter(None, [self.partner_id])]


class EmbeddingRow(Row):
    __tablename__ = "embeddings"

    case_id: Mapped[int] = owned_by("cases", primary_key=True)
    model_version: Mapped[str] = mapped_column(primary_key=True)
    blocks: Mapped[bytes]


class CounterRow(Row):
    __tablename__ = "counters"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[int] = mapped_column(BigInteger)


class LabelRow(Row):
    """An outcome. It belongs to a study and a place in it, so it survives re-analysis."""

    __tablename__ = "labels"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = owned_by("studies", index=True)
    center_mm: Mapped[list[Any]]
    """Empty where the label is the whole study's."""
    category: Mapped[str]


class ModelRow(Row):
    __tablename__ = "models"

    id: Mapped[int] = mapped_column(primary_key=True)
    analysis: Mapped[str]
    feature_version: Mapped[int]
    version: Mapped[str]
    is_live: Mapped[bool]
    created_at: Mapped[float]
    cases: Mapped[int]
    """How many it was fitted on."""
    manifest: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    arrays: Mapped[bytes] = mapped_column(deferred=True)


class ReportRow(Row):
    __tablename__ = "reports"
    __table_args__ = (UniqueConstraint("study_id", "revision"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = owned_by("studies")
    revision: Mapped[int]
    fingerprint: Mapped[str]
    """Of what the report says about this patient. The same result is never reported twice."""
    created_at: Mapped[float]
    similar: Mapped[list[Any]]
    retrieval: Mapped[list[Any]]
    """For each query: its case key, the model, the method and its topic mixture."""

    objects: Mapped[list["ReportObjectRow"]] = relationship(
        back_populates="report", lazy="selectin", order_by="ReportObjectRow.id", passive_deletes=True
    )


class ReportObjectRow(Row):
    """The SR or the page, as the very bytes that every attempt sends. The waiting ones are the outbox."""

    __tablename__ = "report_objects"
    __table_args__ = (Index(None, "delivery", "id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    report_id: Mapped[int] = owned_by("reports", index=True)
    modality: Mapped[str]
    uid: Mapped[str] = mapped_column(unique=True)
    series_uid: Mapped[str]
    deflated: Mapped[bytes] = mapped_column(deferred=True)
    delivery: Mapped[str]
    due_at: Mapped[float]
    attempts: Mapped[int] = mapped_column(default=0)
    refusals: Mapped[int] = mapped_column(default=0)
    problem: Mapped[str | None]

    report: Mapped[ReportRow] = relationship(back_populates="objects")
