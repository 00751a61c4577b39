"""Message bodies, which threads and the inbox refer to.

Statements on a turn's path are built once, here and in the other query modules: building costs more than running.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from sqlalchemy import bindparam, delete, exists, insert, select

from app.store.connection import Connection
from app.store.tables import inbox, messages, thread_messages


class Placement(TypedDict):
    """A stored message, and a thread that it belongs in."""

    owner: str
    thread_id: str
    message_id: str
    message_seq: int


class StoredAnswer(NamedTuple):
    """An answer that has just been stored. A notice that ends in the same text refers to it instead of copying it."""

    seq: int
    text: str


_PURGED_AT_ONCE = 500
_quoting, quoted = messages.alias("quoting"), messages.alias("quoted")

IS_QUOTED = quoted.c.seq == messages.c.quotes
PARTS = (messages.c.body, quoted.c.body)
"""The columns that `with_quote` takes as its arguments."""

_ADD = insert(messages)
_AMONG = messages.c.seq.in_(bindparam("seqs", expanding=True))
_LOCK = select(messages.c.seq).where(_AMONG).order_by(messages.c.seq).with_for_update(key_share=True)
_PURGE = (
    delete(messages)
    .where(
        _AMONG,
        ~exists().where(thread_messages.c.message_seq == messages.c.seq),
        ~exists().where(inbox.c.message_seq == messages.c.seq),
        ~exists().where(_quoting.c.quotes == messages.c.seq),
    )
    .returning(messages.c.quotes)
)


def add(
    db: Connection,
    owner: str,
    message: Mapping[str, Any],
    thread_ids: Sequence[str],
    answer: StoredAnswer | None = None,
) -> list[Placement]:
    """Store `message` once for all of `thread_ids`."""
    if not thread_ids:
        return []
    row: dict[str, Any] = {"body": message, "quotes": None}
    if answer and message["content"].endswith(answer.text):
        row = {"body": {**message, "content": message["content"].removesuffix(answer.text)}, "quotes": answer.seq}
    seq = db.add(_ADD, row)
    return [Placement(owner=owner, thread_id=to, message_id=message["id"], message_seq=seq) for to in thread_ids]


def with_quote(body: dict[str, Any], quote: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a message's body, with the answer that it quotes appended."""
    if quote:
        body["content"] += quote["content"]
    return body


def purge(db: Connection, seqs: Sequence[int]) -> None:
    """Delete the given bodies that nothing refers to, and then the bodies that only they had quoted."""
    for start in range(0, len(seqs), _PURGED_AT_ONCE):
        some = {"seqs": list(seqs[start : start + _PURGED_AT_ONCE])}
        db.rows(_LOCK, some)  # Or two writes that each drop a reference would each see the other's.
        quotes = db.scalars(_PURGE, some)
        purge(db, [seq for seq in quotes if seq])
