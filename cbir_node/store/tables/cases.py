"""The tables of the index: cases, their embeddings and the models that made those."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    ForeignKey,
    Index,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from cbir_node.domain.kinds import BODY_PART, REGION
from cbir_node.store.tables.base import NEVER_REUSE_IDS, Row, owned_by
from cbir_node.store.tables.studies import StudyRow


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
    """For a case of one finding, that finding's index in `StudyRow.findings`. None for a whole study."""
    findings: Mapped[list[Any]]
    label: Mapped[str | None]
    """A copy of the one in `labels` that applies, which `labels.relabel` keeps true."""
    is_current: Mapped[bool]
    """False once re-analysis no longer gives it. The row stays, because reports hold its key."""
    is_in_pair: Mapped[bool] = mapped_column(default=False)
    is_hidden: Mapped[bool] = mapped_column(default=False)
    """Whether its study has left the archive."""
    changed: Mapped[int] = mapped_column(BigInteger, index=True)
    """The index's clock at the last change, by which a process that holds the index in memory catches up."""
    working_set: Mapped[str]
    """The name of its file in the study's folder."""
    descriptors: Mapped[bytes] = mapped_column(deferred=True)

    study: Mapped[StudyRow] = relationship(foreign_keys=[study_id], lazy="joined", innerjoin=True)

    @classmethod
    def is_of(cls, analysis: str, feature_version: int) -> ColumnElement[bool]:
        return (cls.analysis == analysis) & (cls.feature_version == feature_version)

    @property
    def lesion_ids(self) -> list[str]:
        """The identities of its lesions, the main one first. A case of regions has none."""
        return [finding["id"] for finding in self.findings if finding["kind"] != REGION]

    @property
    def main_lesion_id(self) -> str | None:
        """The finding to which the case's label and verdicts are given. None stands for the whole study."""
        return next(iter(self.lesion_ids), None)

    @property
    def body_part(self) -> str:
        """Where its main finding lies. Empty unless its analysis says so."""
        return next((finding["attributes"].get(BODY_PART, "") for finding in self.findings), "")

    def holds(self, finding_id: str | None) -> bool:
        """Tell whether what was said of this finding, or of the whole study for None, applies to the case."""
        return finding_id in self.lesion_ids if finding_id else not self.lesion_ids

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


class EvaluationRow(Row):
    """How often the labels in a model's lists were the query's. It holds counts, and nothing of a patient."""

    __tablename__ = "evaluations"

    analysis: Mapped[str] = mapped_column(primary_key=True)
    model_version: Mapped[str] = mapped_column(primary_key=True)
    tally: Mapped[dict[str, Any]]
