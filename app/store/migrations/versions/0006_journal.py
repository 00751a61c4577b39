"""A run's steps, conversations, the order of runs on the same threads, and a heartbeat for each process."""

import json
import unicodedata
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

Seq = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "run_steps",
        sa.Column("seq", Seq, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("run_id", "scope", "name", "kind", "data")),
        sa.PrimaryKeyConstraint("seq", name="pk_run_steps"),
    )
    op.create_index("run_steps_once", "run_steps", ["run_id", "scope", "name"], unique=True)
    op.create_table(
        "questions",
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("words", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("run_id", name="pk_questions"),
    )
    op.create_table(
        "processes",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_processes"),
    )
    op.add_column("threads", sa.Column("conversation_id", sa.Text))
    op.add_column("traces", sa.Column("process", sa.Text))

    # Without it, a replica of the last release that is still running cannot claim a run, and so repeats no tool call.
    op.execute("ALTER TABLE runs DROP COLUMN seen_at")
    for name in ("conversation_id", "retried_as", "process", "behind"):
        op.add_column("runs", sa.Column(name, sa.Text))
    op.add_column("runs", sa.Column("due_at", sa.Double))
    for name, kind in (("place", sa.Integer()), ("version", sa.Integer()), ("queued_seconds", sa.Double())):
        op.add_column("runs", sa.Column(name, kind, nullable=False, server_default="0"))
    op.create_index("runs_by_conversation", "runs", ["conversation_id", "seq"])
    waits = sa.text("behind IS NOT NULL")
    op.create_index("runs_behind", "runs", ["behind"], sqlite_where=waits, postgresql_where=waits)
    _fill_in_runs(op.get_bind())


def _fill_in_runs(db: sa.Connection) -> None:
    """Give each run a conversation and a searchable question, and its last event the fields that a run now has."""

    def execute(statement: str, **values: Any) -> Any:
        return db.execute(sa.text(statement), values)

    def event(run_id: str, number: int) -> Any:
        found = execute("SELECT data FROM run_events WHERE run_id = :run AND id = :id", run=run_id, id=number)
        return json.loads(found.scalar_one())

    conversations: dict[str, str] = {}
    for run_id, last_event, ended_at in execute("SELECT id, last_event, ended_at FROM runs ORDER BY seq").all():
        started = event(run_id, 1)
        threads = list(started["thread_ids"].values())
        conversation = next((conversations[each] for each in threads if each in conversations), run_id)
        for thread_id in (each for each in threads if each not in conversations):
            conversations[thread_id] = conversation
            execute("UPDATE threads SET conversation_id = :to WHERE id = :id", to=conversation, id=thread_id)
        execute("UPDATE runs SET conversation_id = :to WHERE id = :id", to=conversation, id=run_id)
        words = unicodedata.normalize("NFKC", started["message"]).casefold().replace("\0", " ")
        execute("INSERT INTO questions (run_id, words) VALUES (:id, :words)", id=run_id, words=words)
        if ended_at is not None:
            added = {"message": started["message"], "conversation_id": conversation, "metadata": {}, "retry_of": None}
            added |= {"output": None, "pending": [], "artifacts": []}
            finished = event(run_id, last_event) | added | {"budget": started["budget"] | {"spent": None}}
            data = json.dumps(finished, ensure_ascii=False, separators=(",", ":"))
            execute(
                "UPDATE run_events SET data = :data WHERE run_id = :run AND id = :id",
                data=data,
                run=run_id,
                id=last_event,
            )
