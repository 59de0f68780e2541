"""The space in which a lesion's coordinates lie. It is unknown until the lesion is found again."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("findings", sa.Column("space_uid", sa.Text(), nullable=True))
