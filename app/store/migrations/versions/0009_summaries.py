"""Summaries of conversations that have outgrown a model's window."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

Seq = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "summaries",
        sa.Column("seq", Seq, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("owner", "thread_id", "opening")),
        sa.Column("window_tokens", sa.BigInteger, nullable=False),
        sa.Column("summary", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_summaries"),
    )
    op.create_index("summaries_by_thread", "summaries", ["thread_id"])
    op.create_index("summaries_by_opening", "summaries", ["owner", "opening"])
