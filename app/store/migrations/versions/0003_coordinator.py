"""The coordinator's sessions, memories, registered agents, tallies and traces."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Seq = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("last_active", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("scope", name="pk_sessions"),
    )
    op.create_index("sessions_once", "sessions", ["owner", "id"], unique=True)
    op.create_table(
        "memories",
        sa.Column("seq", Seq, nullable=False),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("chars", sa.Integer, nullable=False),
        sa.Column("message", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_memories"),
    )
    op.create_index("memories_by_scope", "memories", ["scope", "seq", "chars"])
    op.create_table(
        "registrations",
        sa.Column("seq", Seq, nullable=False),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("entry", sa.Text, nullable=False),
        sa.Column("sealed", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_registrations"),
    )
    op.create_index("registrations_once", "registrations", ["scope", "name"], unique=True)
    op.create_table(
        "tallies",
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        *(
            sa.Column(name, sa.BigInteger, nullable=False)
            for name in ("ok", "errors", "timeouts", "prompt_tokens", "completion_tokens", "total_tokens", "cache_hits")
        ),
        sa.Column("total_ms", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("scope", "agent", name="pk_tallies"),
    )
    op.create_table(
        "traces",
        sa.Column("seq", Seq, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.Column("summary", sa.JSON, nullable=False),
        sa.Column("details", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_traces"),
    )
    op.create_index("traces_by_id", "traces", ["id"], unique=True)
    op.create_index("traces_by_owner", "traces", ["owner", "scope"])
