"""Which team each leader's thread was last briefed on."""

from sqlalchemy import bindparam, delete, insert, select

from app.store.connection import Connection
from app.store.tables import briefings

_THREAD = briefings.c.thread_id == bindparam("thread_id")
_ROSTER = select(briefings.c.roster).where(_THREAD)
_FORGET = delete(briefings).where(_THREAD)
_RECORD = insert(briefings)


def briefed_team(db: Connection, thread_id: str) -> str | None:
    return db.scalar(_ROSTER, {"thread_id": thread_id})


def record_briefing(db: Connection, thread_id: str, new_roster: str) -> bool:
    """False where the thread has that roster already."""
    if briefed_team(db, thread_id) == new_roster:
        return False
    forget_briefing(db, thread_id)
    db.execute(_RECORD, {"thread_id": thread_id, "roster": new_roster})
    return True


def forget_briefing(db: Connection, thread_id: str) -> None:
    db.execute(_FORGET, {"thread_id": thread_id})
