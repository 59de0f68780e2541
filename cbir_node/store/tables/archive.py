"""What the node knows about the archive, its crawls of it, and whom it was told to forget."""

from datetime import date
from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, Index
from sqlalchemy.orm import Mapped, mapped_column

from cbir_node.store.tables.base import NEVER_REUSE_IDS, Row
from cbir_node.store.tables.jobs import Priority


class Step(StrEnum):
    WAITING = "waiting"
    FETCHING = "fetching"
    ANALYZING = "analyzing"
    DONE = "done"
    FAILED = "failed"


OPEN = (Step.WAITING, Step.FETCHING, Step.ANALYZING)


class SightingRow(Row):
    """A study that was seen in the archive. It is in `studies` only once its images have come."""

    __tablename__ = "sightings"
    __table_args__ = (Index(None, "step", "priority", "day"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    uid: Mapped[str] = mapped_column(unique=True)
    peer: Mapped[str]
    patient_hash: Mapped[str] = mapped_column(index=True)
    issuer: Mapped[str]
    day: Mapped[date | None]
    stated_series: Mapped[int | None]
    stated_instances: Mapped[int | None]
    usable_series: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """The instance count of each series worth fetching, by UID, when the study was last dealt with."""
    report_series: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """The same for the series that may hold written reports. None until those have been looked for."""
    seen_at: Mapped[float] = mapped_column(index=True)
    """When the archive was last asked about it."""
    is_missing: Mapped[bool] = mapped_column(default=False)

    step: Mapped[str]
    reason: Mapped[str | None]
    priority: Mapped[int]
    due_at: Mapped[float]
    attempts: Mapped[int] = mapped_column(default=0)
    """Those that have failed since the last success."""
    crawl_id: Mapped[int | None]
    """The crawl that counts its outcome."""
    is_forced: Mapped[bool] = mapped_column(default=False)
    """Whether to fetch it though nothing in it is new."""
    keeps_dicom: Mapped[bool] = mapped_column(default=False)
    move: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """The C-MOVE that may still bring images. See `services.intake.own_moves`."""

    @property
    def was_never_read(self) -> bool:
        """Whether it was last dealt with by a version that read marks only in the lungs, and no reports."""
        return self.usable_series is not None and self.report_series is None

    def reopen(self, now: float) -> None:
        self.step, self.reason, self.priority, self.due_at = Step.WAITING, None, Priority.ARCHIVE, now


class SpanRow(Row):
    """Days, both ends included, whose studies have been listed."""

    __tablename__ = "spans"

    peer: Mapped[str] = mapped_column(primary_key=True)
    first: Mapped[date] = mapped_column(primary_key=True)
    last: Mapped[date]
    coverage: Mapped[str]


class CrawlRow(Row):
    __tablename__ = "crawls"

    id: Mapped[int] = mapped_column(primary_key=True)
    night: Mapped[date] = mapped_column(index=True)
    """The date on which the window opened, or on which someone asked for the crawl."""
    since: Mapped[date]
    until: Mapped[date]
    lists_again: Mapped[bool]
    """Whether days that are already covered are listed too."""
    cursor: Mapped[date | None]
    """The newest day that is still to be listed. None when all have been."""
    started_at: Mapped[float]
    ends_at: Mapped[float | None]
    """The end of its window. None for a crawl that someone asked for."""
    finished_at: Mapped[float | None] = mapped_column(index=True)
    problem: Mapped[str | None]
    """Why it is waiting, or why it ended early."""
    counts: Mapped[dict[str, Any]] = mapped_column(default=dict)
    not_eligible: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """Counts by reason."""


class ForgottenRow(Row):
    """The do-not-fetch list."""

    __tablename__ = "forgotten"

    keyed_hash: Mapped[str] = mapped_column(primary_key=True)
