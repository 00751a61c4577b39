"""What the coordinator remembers for a session, or for a caller outside any."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, delete, func, insert, or_, select

from app.store.connection import Connection
from app.store.tables import memories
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
