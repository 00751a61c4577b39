"""What the coordinator remembers for a session, or for a caller outside any."""

import sys
from typing import Any

from sqlalchemy import Connection, bindparam, delete, func, insert, or_, select

from app.store.tables import memories
from muster.memory import MessageStore

_IN_SCOPE = memories.c.scope == bindparam("within")
_READ = select(memories.c.message).where(_IN_SCOPE).order_by(memories.c.seq)
_ADD = insert(memories)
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


def read(db: Connection, scope: str) -> list[dict[str, Any]]:
    """Oldest first."""
    return list(db.scalars(_READ, {"within": scope}))


def add(db: Connection, scope: str, new: MessageStore) -> None:
    """Append the messages of `new` as text, and keep the whole within its limits."""
    texts = [message | {"content": str(message["content"])} for message in new.all()]
    if texts:
        db.execute(_ADD, [{"scope": scope, "chars": len(each["content"]), "message": each} for each in texts])
        limits = {"capacity": new.capacity or sys.maxsize, "max_chars": new.max_chars or sys.maxsize}
        db.execute(_TRIM, {"within": scope} | limits)
