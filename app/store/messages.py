"""Message bodies, which threads and the inbox refer to.

Statements on a turn's path are built once, here and in the other query modules: building costs more than running.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from sqlalchemy import Connection, bindparam, delete, exists, insert

from app.store.tables import inbox, messages, thread_messages


class Placement(TypedDict):
    """A stored message, and a thread that it belongs in."""

    owner: str
    thread_id: str
    message_id: str
    message_seq: int


_ADD = insert(messages).returning(messages.c.seq)
_PURGE = delete(messages).where(
    messages.c.seq == bindparam("message_seq"),
    ~exists().where(thread_messages.c.message_seq == messages.c.seq),
    ~exists().where(inbox.c.message_seq == messages.c.seq),
)


def add(db: Connection, owner: str, message: Mapping[str, Any], thread_ids: Sequence[str]) -> list[Placement]:
    """Store `message` once for all of `thread_ids`."""
    if not thread_ids:
        return []
    seq = db.execute(_ADD, {"body": message}).scalar_one()
    return [Placement(owner=owner, thread_id=to, message_id=message["id"], message_seq=seq) for to in thread_ids]


def purge(db: Connection, seqs: Sequence[int]) -> None:
    """Delete those of these bodies that nothing refers to."""
    if seqs:
        db.execute(_PURGE, [{"message_seq": seq} for seq in seqs])
