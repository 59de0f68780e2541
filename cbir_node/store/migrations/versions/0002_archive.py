"""The archive's studies, the crawls and the do-not-fetch list."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "sightings",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("peer", sa.Text(), nullable=False),
        sa.Column("patient_hash", sa.Text(), nullable=False),
        sa.Column("issuer", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=True),
        sa.Column("stated_series", sa.Integer(), nullable=True),
        sa.Column("stated_instances", sa.Integer(), nullable=True),
        sa.Column("usable_series", sa.JSON(), nullable=True),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("is_missing", sa.Boolean(), nullable=False),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("crawl_id", sa.Integer(), nullable=True),
        sa.Column("is_forced", sa.Boolean(), nullable=False),
        sa.Column("keeps_dicom", sa.Boolean(), nullable=False),
        sa.Column("move", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_sightings")),
        sa.UniqueConstraint("uid", name=op.f("uq_sightings_uid")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_sightings_patient_hash"), "sightings", ["patient_hash"])
    op.create_index(op.f("ix_sightings_seen_at"), "sightings", ["seen_at"])
    op.create_index(op.f("ix_sightings_step_priority_day"), "sightings", ["step", "priority", "day"])
    op.create_table(
        "spans",
        sa.Column("peer", sa.Text(), nullable=False),
        sa.Column("first", sa.Date(), nullable=False),
        sa.Column("last", sa.Date(), nullable=False),
        sa.Column("coverage", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("peer", "first", name=op.f("pk_spans")),
    )
    op.create_table(
        "crawls",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("night", sa.Date(), nullable=False),
        sa.Column("since", sa.Date(), nullable=False),
        sa.Column("until", sa.Date(), nullable=False),
        sa.Column("lists_again", sa.Boolean(), nullable=False),
        sa.Column("cursor", sa.Date(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ends_at", sa.Double(), nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.Column("counts", sa.JSON(), nullable=False),
        sa.Column("not_eligible", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_crawls")),
    )
    op.create_index(op.f("ix_crawls_finished_at"), "crawls", ["finished_at"])
    op.create_index(op.f("ix_crawls_night"), "crawls", ["night"])
    op.create_table(
        "forgotten",
        sa.Column("keyed_hash", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("keyed_hash", name=op.f("pk_forgotten")),
    )
