"""The coordinator's sessions, with their memory and their registered agents.

`idle_since` is the time of last activity at or before which a session has expired.
"""

import secrets
import sys
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, func, insert, or_, select, update

from app.store import spending
from app.store.connection import Connection, Row
from app.store.tables import memories, registrations, sessions, tallies
from muster.memory import MessageStore

_IN_SCOPE = memories.c.scope == bindparam("within")
_READ = select(memories.c.message).where(_IN_SCOPE).order_by(memories.c.seq)
_ADD = insert(memories)
_CLEAR = delete(memories).where(_IN_SCOPE)
_FROM_NEWEST = (
    select(
        memories.c.seq,
        func.row_number().over(order_by=memories.c.seq.desc()).label("place"),
        func.sum(memories.c.chars).over(order_by=memories.c.seq.desc()).label("chars"),
    )
    .where(_IN_SCOPE)
    .subquery()
)
_SURPLUS = select(_FROM_NEWEST.c.seq).where(
    _FROM_NEWEST.c.place > 1,
    or_(_FROM_NEWEST.c.place > bindparam("capacity"), _FROM_NEWEST.c.chars > bindparam("max_chars")),
)
_TRIM = delete(memories).where(memories.c.seq.in_(_SURPLUS))

SHARED = ""
"""The scope of the team that callers have outside any session."""

_REGISTERED = (
    select(registrations.c.name, registrations.c.entry, registrations.c.sealed)
    .where(registrations.c.scope == bindparam("scope"))
    .order_by(registrations.c.seq)
)

_FIND = select(sessions).where(sessions.c.owner == bindparam("owner"), sessions.c.id == bindparam("id"))
_TOUCH = update(sessions).where(sessions.c.scope.in_(bindparam("scopes", expanding=True)))
_MESSAGES = select(func.count()).where(memories.c.scope == sessions.c.scope).scalar_subquery().label("messages")


def read_memory(db: Connection, scope: str) -> list[dict[str, Any]]:
    """Oldest first."""
    return list(db.scalars(_READ, {"within": scope}))


def add_to_memory(
    db: Connection, scope: str, said: Sequence[Mapping[str, Any]], capacity: int | None, max_chars: int | None
) -> None:
    """Append messages as text. Past the limits the oldest go, as from a `MessageStore`."""
    kept = MessageStore(capacity, max_chars)
    kept.extend({**message, "content": str(message["content"])} for message in said)
    if len(kept) < len(said):
        db.execute(_CLEAR, {"within": scope})
    if said:
        db.execute(_ADD, [{"scope": scope, "chars": len(each["content"]), "message": each} for each in kept.all()])
        db.execute(_TRIM, {"within": scope, "capacity": capacity or sys.maxsize, "max_chars": max_chars or sys.maxsize})


class Registration(NamedTuple):
    name: str
    entry: str
    sealed: bool


def read_registrations(db: Connection, scope: str) -> tuple[Registration, ...]:
    """In the order in which their names were first registered."""
    return tuple(Registration(*row) for row in db.rows(_REGISTERED, {"scope": scope}))


def register(db: Connection, scope: str, new: Iterable[Registration]) -> None:
    """An agent that replaces another keeps its place, and starts its counters anew."""
    for each in new:
        same = (registrations.c.scope == scope, registrations.c.name == each.name)
        if not db.changed(update(registrations).where(*same), each._asdict()):
            db.execute(insert(registrations), {"scope": scope} | each._asdict())
        spending.reset_agent_totals(db, scope, each.name)


def unregister(db: Connection, scope: str, name: str) -> bool:
    """Whether it was there."""
    if removed := db.changed(delete(registrations).filter_by(scope=scope, name=name)):
        spending.reset_agent_totals(db, scope, name)
    return bool(removed)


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
    """With their agents, memories and totals. Their traces stay."""
    # The session's row goes first, which waits for a write that has touched it.
    for table in (sessions, memories, registrations, tallies) if rows else ():
        db.execute(delete(table).where(table.c.scope == bindparam("gone")), [{"gone": row.scope} for row in rows])
