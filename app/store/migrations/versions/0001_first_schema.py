"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Seq = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _table(name: str, key: list[str], /, nullable: tuple[str, ...] = (), **columns: Any) -> None:
    references = {"message_seq": "messages.seq"} | ({"thread_id": "threads.id"} if name == "thread_messages" else {})
    op.create_table(
        name,
        *(sa.Column(column, kind, nullable=column in nullable) for column, kind in columns.items()),
        sa.PrimaryKeyConstraint(*key, name=f"pk_{name}"),
        *(sa.ForeignKeyConstraint([c], [to], name=f"fk_{name}_{c}") for c, to in references.items() if c in columns),
    )


def _index(name: str, table: str, *columns: str, unique: bool = False, where: str | None = None) -> None:
    condition = sa.text(where) if where else None
    op.create_index(name, table, columns, unique=unique, sqlite_where=condition, postgresql_where=condition)


def upgrade() -> None:
    _table("messages", ["seq"], seq=Seq, body=sa.JSON)

    _table("inbox", ["seq"], seq=Seq, owner=sa.Text, thread_id=sa.Text, message_id=sa.Text, message_seq=Seq)
    _index("inbox_by_thread", "inbox", "thread_id")
    _index("inbox_by_message", "inbox", "message_seq")

    _table(
        "turns",
        ["seq"],
        nullable=("upstream_run_id", "report", "outcome", "usage", "ended_at"),
        seq=Seq,
        id=sa.Text,
        owner=sa.Text,
        thread_id=sa.Text,
        agent=sa.Text,
        part=sa.Text,
        state=sa.Text,
        process=sa.Text,
        attempt=sa.Integer,
        cancel_requested=sa.Boolean,
        upstream_run_id=sa.Text,
        report=sa.JSON,
        outcome=sa.JSON,
        usage=sa.JSON,
        created_at=sa.Double,
        seen_at=sa.Double,
        ended_at=sa.Double,
    )
    _index("turns_by_id", "turns", "id", unique=True)
    _index("turns_by_thread", "turns", "thread_id", "seq")
    _index("turns_in_flight", "turns", "thread_id", "seq", where="ended_at IS NULL")
    _index("turns_one_running", "turns", "thread_id", unique=True, where="state = 'running'")

    _table("briefings", ["thread_id"], thread_id=sa.Text, roster=sa.Text)

    _table("threads", ["id"], id=sa.Text, owner=sa.Text, metadata=sa.JSON, created_at=sa.Double, updated_at=sa.Double)
    _index("threads_by_owner", "threads", "owner", "created_at")

    _table("thread_messages", ["seq"], seq=Seq, thread_id=sa.Text, message_id=sa.Text, message_seq=Seq)
    _index("thread_messages_once", "thread_messages", "thread_id", "message_id", unique=True)
    _index("thread_messages_by_message", "thread_messages", "message_seq")

    _table("agents", ["owner", "name"], owner=sa.Text, name=sa.Text, shared=sa.Boolean, profile=sa.JSON)
    _index("agents_shared_once", "agents", "name", unique=True, where="shared")

    _table("tokens", ["id"], id=sa.Text, name=sa.Text, role=sa.Text, created_at=sa.Double)
    _table("secrets", ["name"], name=sa.Text, value=sa.Text)
