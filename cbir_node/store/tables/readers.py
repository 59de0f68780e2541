"""The tables of those who use the node: who they are, what they saw, and what they told it."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Index,
    Integer,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from cbir_node.store.tables.base import NEVER_REUSE_IDS, Row, owned_by


class UserRow(Row):
    __tablename__ = "users"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    is_administrator: Mapped[bool]
    password_hash: Mapped[str | None]
    """None for a program, or for someone who signs on through the proxy."""


class CredentialRow(Row):
    """A browser's session or a program's token. Only its digest is kept, so a backup lets nobody in."""

    __tablename__ = "credentials"

    digest: Mapped[str] = mapped_column(primary_key=True)
    user_id: Mapped[int] = owned_by("users", index=True)
    is_token: Mapped[bool]
    used_at: Mapped[float]
    expires_at: Mapped[float]

    user: Mapped[UserRow] = relationship(lazy="joined", innerjoin=True)


class AuditRow(Row):
    """An entry of the audit trail.

    It outlives its user and its study, so it points to neither, and holds nothing from a header.
    """

    __tablename__ = "audit"
    __table_args__ = (Index(None, "study_id", "at"),)

    id: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    at: Mapped[float]
    actor: Mapped[str]
    address: Mapped[str]
    action: Mapped[str]
    detail: Mapped[str]
    study_id: Mapped[int | None]
    patient_hash: Mapped[str | None] = mapped_column(index=True)


class CorrectionRow(Row):
    """An entry in a study's log of false and missed findings."""

    __tablename__ = "corrections"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = owned_by("studies", index=True)
    kind: Mapped[str]
    center_mm: Mapped[list[Any]]
    frame_of_reference_uid: Mapped[str]
    """Of the series on which a mark was set."""
    series_uid: Mapped[str]
    name: Mapped[str]
    """Of the finding that was dismissed."""
    finding_ids: Mapped[list[Any]] = mapped_column(server_default="[]")
    """Its identity in each analysis that had found it."""
    outline: Mapped[bytes | None] = mapped_column(deferred=True)
    """The mask that a reader drew and kept."""
    actor: Mapped[str]


class VerdictRow(Row):
    """One reader's word on whether a match is similar. Each side is a case and its main lesion then."""

    __tablename__ = "verdicts"

    id: Mapped[int] = mapped_column(primary_key=True)
    case_id: Mapped[int] = owned_by("cases", index=True)
    finding_id: Mapped[str | None]
    match_case_id: Mapped[int] = owned_by("cases", index=True)
    match_finding_id: Mapped[str | None]
    actor: Mapped[str]
    is_similar: Mapped[bool]


class UnplacedRow(Row):
    """A label or verdict from before findings had identities, which fits no one finding with certainty.

    It is shown to the administrator, and used nowhere.
    """

    __tablename__ = "unplaced"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = owned_by("studies", index=True)
    center_mm: Mapped[list[Any]]
    """Where it was given. Empty for the whole study."""
    category: Mapped[str | None]
    """Of a label. The rest describes a verdict."""
    match_study_id: Mapped[int | None] = owned_by("studies", index=True)
    match_center_mm: Mapped[list[Any]]
    actor: Mapped[str | None]
    is_similar: Mapped[bool | None]
