"""The outlines that readers draw on the page."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("corrections", sa.Column("outline", sa.LargeBinary(), nullable=True))
