"""Durable runs with their events, and what each caller has spent."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

Seq = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("turns", sa.Column("run_id", sa.Text))
    op.add_column("turns", sa.Column("progress", sa.JSON(none_as_null=True)))
    op.create_table(
        "runs",
        sa.Column("seq", Seq, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("durable", sa.Boolean, nullable=False),
        sa.Column("leg", sa.Integer, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("last_event", sa.Integer, nullable=False),
        sa.Column("summary", sa.JSON, nullable=False),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("fingerprint", sa.Text),
        sa.Column("upstream_token", sa.Text),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.PrimaryKeyConstraint("seq", name="pk_runs"),
    )
    op.create_index("runs_by_id", "runs", ["id"], unique=True)
    op.create_index("runs_by_owner", "runs", ["owner", "seq"])
    op.create_index("runs_by_status", "runs", ["status", "ended_at"])
    op.create_index("runs_by_key", "runs", ["owner", "idempotency_key"], unique=True)
    op.create_table(
        "run_events",
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("id", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("data", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "id", name="pk_run_events"),
    )
    op.create_table(
        "spending",
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("day", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        *(
            sa.Column(name, sa.BigInteger, nullable=False)
            for name in ("calls", "prompt_tokens", "completion_tokens", "cached_tokens", "total_tokens")
        ),
        sa.Column("cost", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("owner", "day", "model", name="pk_spending"),
    )
