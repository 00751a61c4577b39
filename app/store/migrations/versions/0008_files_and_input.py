"""Files, what waits for a person, and the decisions and messages that running runs have accepted."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

Seq = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("runs", sa.Column("inputs", sa.Integer, nullable=False, server_default="0"))
    op.create_table(
        "run_inputs",
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("number", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("data", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "number", name="pk_run_inputs"),
    )
    op.create_table(
        "pending",
        sa.Column("seq", Seq, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("run_id", "id", "owner")),
        sa.Column("approver_role", sa.Text),
        sa.PrimaryKeyConstraint("seq", name="pk_pending"),
    )
    op.create_index("pending_once", "pending", ["run_id", "id"], unique=True)
    op.create_index("pending_by_decider", "pending", ["approver_role", "owner"])
    _list_waiting_plans(op.get_bind())

    op.create_table(
        "files",
        sa.Column("seq", Seq, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("id", "owner")),
        sa.Column("is_whole", sa.Boolean, nullable=False),
        sa.Column("counted_bytes", sa.BigInteger, nullable=False),
        sa.Column("used_at", sa.Double, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("seq", name="pk_files"),
    )
    op.create_index("files_by_id", "files", ["id"], unique=True)
    op.create_index("files_by_owner", "files", ["owner", "seq", "counted_bytes"])
    op.create_index("files_by_age", "files", ["is_whole", "used_at"])
    op.create_table(
        "file_parts",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("file_id", "kind")),
        sa.Column("number", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("file_id", "kind", "number", name="pk_file_parts"),
    )
    op.create_table(
        "conversation_files",
        sa.Column("seq", Seq, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("conversation_id", "file_id")),
        sa.PrimaryKeyConstraint("seq", name="pk_conversation_files"),
    )
    op.create_index("conversation_files_once", "conversation_files", ["conversation_id", "file_id"], unique=True)
    op.create_index("conversation_files_by_file", "conversation_files", ["file_id"])
    has_one = sa.text("conversation_id IS NOT NULL")
    op.create_index(
        "threads_by_conversation", "threads", ["conversation_id"], sqlite_where=has_one, postgresql_where=has_one
    )


def _list_waiting_plans(db: sa.Connection) -> None:
    """The last event of a run that waits is its plan."""
    waiting = sa.text(
        "SELECT runs.id, runs.owner, run_events.data FROM runs JOIN run_events "
        "ON run_events.run_id = runs.id AND run_events.id = runs.last_event "
        "WHERE runs.status = 'waiting' AND run_events.type = 'plan.proposed' ORDER BY runs.seq"
    )
    for run_id, owner, plan in db.execute(waiting).all():
        entry = {"run": run_id, "id": f"plan-{json.loads(plan)['round']}", "owner": owner}
        db.execute(sa.text("INSERT INTO pending (run_id, id, owner) VALUES (:run, :id, :owner)"), entry)
