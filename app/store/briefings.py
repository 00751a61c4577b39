"""Which team each leader's thread was last briefed on."""

from sqlalchemy import bindparam, delete, insert, select

from app.store.connection import Connection
from app.store.tables import briefings

_THREAD = briefings.c.thread_id == bindparam("thread_id")
_ROSTER = select(briefings.c.roster).where(_THREAD)
_FORGET = delete(briefings).where(_THREAD)
_RECORD = insert(briefings)


def roster(db: Connection, thread_id: str) -> str | None:
    return db.scalar(_ROSTER, {"thread_id": thread_id})


def record(db: Connection, thread_id: str, new_roster: str) -> bool:
    """False where the thread has that roster already."""
    if roster(db, thread_id) == new_roster:
        return False
    forget(db, thread_id)
    db.execute(_RECORD, {"thread_id": thread_id, "roster": new_roster})
    return True


def forget(db: Connection, thread_id: str) -> None:
    db.execute(_FORGET, {"thread_id": thread_id})
