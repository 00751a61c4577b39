"""The coordinator's sessions. `idle_since` is the time of last activity at or before which one has expired."""

import secrets
import time
from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, delete, func, insert, select, update

from app.store.connection import Connection, Row
from app.store.tables import memories, registrations, sessions, tallies

_FIND = select(sessions).where(sessions.c.owner == bindparam("owner"), sessions.c.id == bindparam("id"))
_TOUCH = update(sessions).where(sessions.c.scope.in_(bindparam("scopes", expanding=True)))
_MESSAGES = select(func.count()).where(memories.c.scope == sessions.c.scope).scalar_subquery().label("messages")


def enter(db: Connection, owner: str, session_id: str, idle_since: float, most: int) -> str:
    """The scope of a session, which is made if it is missing or expired. Past `most`, the owner's idlest go."""
    row, now = db.row(_FIND, {"owner": owner, "id": session_id}), time.time()
    if row and row.last_active > idle_since and touch(db, [row.scope]):
        return str(row.scope)
    remove(db, [row] if row else [])
    by_activity = select(sessions).where(sessions.c.owner == owner).order_by(sessions.c.last_active.desc())
    remove(db, db.rows(by_activity.offset(most - 1)))
    scope = secrets.token_hex(16)
    db.execute(
        insert(sessions), {"scope": scope, "owner": owner, "id": session_id, "created_at": now, "last_active": now}
    )
    return scope


def touch(db: Connection, scopes: Collection[str]) -> int:
    """How many of them are still there."""
    return db.changed(_TOUCH, {"scopes": list(scopes), "last_active": time.time()})


def live(db: Connection, idle_since: float, *, owner: str | None = None, named: str | None = None) -> Sequence[Row]:
    """Oldest first, each with its count of `messages`."""
    query = select(sessions, _MESSAGES).where(sessions.c.last_active > idle_since).order_by(sessions.c.created_at)
    wanted = {key: value for key, value in (("owner", owner), ("id", named)) if value is not None}
    return db.rows(query.where(*(sessions.c[key] == value for key, value in wanted.items())))


def remove_expired(db: Connection, idle_since: float) -> list[str]:
    """Their ids."""
    expired = db.rows(select(sessions).where(sessions.c.last_active <= idle_since).with_for_update())
    remove(db, expired)
    return [row.id for row in expired]


def remove(db: Connection, rows: Sequence[Row]) -> None:
    """With their agents, memories and tallies. Their traces stay."""
    # The session's row goes first, which waits for a write that has touched it.
    for table in (sessions, memories, registrations, tallies) if rows else ():
        db.execute(delete(table).where(table.c.scope == bindparam("gone")), [{"gone": row.scope} for row in rows])
