"""The tables of what each analysis made of a study, of the identities of its lesions, and of their labels."""

from typing import Any

from sqlalchemy import JSON, Index
from sqlalchemy.orm import Mapped, mapped_column

from cbir_node.store.tables.base import Row, owned_by


class ResultRow(Row):
    __tablename__ = "results"
    __table_args__ = (Index(None, "analysis", "detector_version"),)

    study_id: Mapped[int] = owned_by("studies", primary_key=True)
    analysis: Mapped[str] = mapped_column(primary_key=True)
    place: Mapped[int]
    """Among the study's results."""
    detector_version: Mapped[int]
    alone: Mapped[dict[str, Any]]
    """Its `findings`, `notes`, `searched`, `summary` and `patterns`.

    A lesion that an earlier analysis found too is listed in that one's result alone.
    """
    joined: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """The same, while the study is joined with an earlier one of the patient's."""

    @property
    def shown(self) -> dict[str, Any]:
        return self.joined or self.alone


class FindingRow(Row):
    """A lesion's identity. The row stays when the lesion is no longer found, so that it can return whole."""

    __tablename__ = "findings"

    id: Mapped[str] = mapped_column(primary_key=True)
    study_id: Mapped[int] = owned_by("studies", index=True)
    analysis: Mapped[str]
    kind: Mapped[str]
    is_current: Mapped[bool]
    center_mm: Mapped[list[Any]]
    volume_ml: Mapped[float | None]
    points_mm: Mapped[bytes | None]
    space_uid: Mapped[str | None]
    """With the three above, its `Footprint` when it was last found."""


class LabelRow(Row):
    """How a finding turned out."""

    __tablename__ = "labels"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = owned_by("studies", index=True)
    analysis: Mapped[str]
    finding_id: Mapped[str | None] = owned_by("findings", index=True)
    """None where the analysis finds regions, and the label is the whole study's."""
    category: Mapped[str]
