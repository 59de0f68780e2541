"""The table of work that is waiting or running."""

from enum import IntEnum

from sqlalchemy import Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from cbir_node.store.tables.base import NEVER_REUSE_IDS, Row


class JobRow(Row):
    """Work that is waiting or running. The row is deleted in the transaction that stores its result."""

    __tablename__ = "jobs"
    __table_args__ = (UniqueConstraint("kind", "subject"), Index(None, "priority", "due_at"), NEVER_REUSE_IDS)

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


class Priority(IntEnum):
    """How urgent a job is. The lowest goes first."""

    URGENT = -20
    """A STAT order, or a study whose page a reader has open."""
    HIGH = -10
    SENT = 0
    REQUESTED = 10
    EARLY = 15
    """A sent study whose quiet time is still running."""
    INDEXED = 20
    ARCHIVE = 30
