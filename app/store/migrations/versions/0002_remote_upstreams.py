"""Leases on remote threads, and a turn's first run."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("turns", sa.Column("first_run_id", sa.Text))
    op.create_table(
        "deliveries",
        sa.Column("thread_id", sa.Text, nullable=False),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("until", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("thread_id", name="pk_deliveries"),
    )
