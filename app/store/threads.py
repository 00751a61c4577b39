"""Threads and their owners, and on the embedded upstream the order of their messages."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, Text, bindparam, delete, exists, func, insert, select, update

from app.store import files, messages
from app.store import tables as t
from app.store.messages import Placement

_AMONG = t.threads.c.id.in_(bindparam("ids", expanding=True))
_FIND = select(t.threads).where(_AMONG)
_TOUCH = update(t.threads).where(_AMONG, t.threads.c.owner == bindparam("caller")).values(updated_at=bindparam("now"))
_READ = (
    select(t.thread_messages.c.seq, *messages.PARTS)
    .select_from(t.thread_messages.join(t.threads).join(t.messages).outerjoin(messages.quoted, messages.IS_QUOTED))
    .where(t.threads.c.id == bindparam("id"), t.threads.c.owner == bindparam("owner"))
    .where(t.thread_messages.c.seq > bindparam("after"))
    .order_by(t.thread_messages.c.seq)
)
_EXTENT = select(
    t.threads.c.created_at,
    select(func.count()).where(t.thread_messages.c.thread_id == t.threads.c.id).scalar_subquery(),
).where(t.threads.c.id == bindparam("id"), t.threads.c.owner == bindparam("owner"))
_MESSAGE_ID = bindparam("message_id", type_=Text)
_PLACE = insert(t.thread_messages).from_select(
    ["thread_id", "message_id", "message_seq"],
    select(t.threads.c.id, _MESSAGE_ID, bindparam("message_seq", type_=t.Seq)).where(
        t.threads.c.id == bindparam("thread_id"),
        t.threads.c.owner == bindparam("owner"),
        ~exists().where(t.thread_messages.c.thread_id == t.threads.c.id, t.thread_messages.c.message_id == _MESSAGE_ID),
    ),
)


def create(db: Connection, owner: str, metadata_by_id: Mapping[str, Mapping[str, Any]]) -> Sequence[Row[Any]]:
    """Create those that do not exist, and return the rows of all, whoever owns them."""
    now = time.time()
    taken = {row.id for row in find(db, metadata_by_id)}
    rows = [
        {"id": thread_id, "owner": owner, "metadata": metadata, "created_at": now, "updated_at": now}
        for thread_id, metadata in metadata_by_id.items()
        if thread_id not in taken
    ]
    if rows:
        db.execute(insert(t.threads), rows)
    return find(db, metadata_by_id)


def find(db: Connection, ids: Collection[str]) -> Sequence[Row[Any]]:
    return db.execute(_FIND, {"ids": list(ids)}).all()


def newest_first(db: Connection, owner: str) -> Iterator[Row[Any]]:
    query = select(t.threads).where(t.threads.c.owner == owner).order_by(t.threads.c.created_at.desc(), t.threads.c.id)
    with db.execute(query) as rows:
        yield from rows


def idle(db: Connection, since: float, after: str, limit: int) -> Sequence[Row[Any]]:
    """Those unchanged since then, by id, from `after` on."""
    query = select(t.threads).where(t.threads.c.updated_at < since, t.threads.c.id > after)
    return db.execute(query.order_by(t.threads.c.id).limit(limit)).all()


def read(db: Connection, owner: str, thread_id: str) -> list[Any]:
    return read_after(db, owner, thread_id, 0)[0]


def read_after(db: Connection, owner: str, thread_id: str, seq: int) -> tuple[list[Any], int]:
    """Return the messages that were placed after `seq`, and the `seq` of the last."""
    rows = db.execute(_READ, {"id": thread_id, "owner": owner, "after": seq}).all()
    return [messages.whole(body, quote) for _, body, quote in rows], rows[-1][0] if rows else seq


def extent(db: Connection, owner: str, thread_id: str) -> tuple[float, int]:
    """Return when a thread was created, and how many messages it has. Both are 0 for one that is gone."""
    created_at, count = db.execute(_EXTENT, {"id": thread_id, "owner": owner}).first() or (0, 0)
    return created_at, count


def append(db: Connection, placements: Sequence[Placement]) -> bool:
    """Put each message at its thread's end. False where some thread had that id already, or is gone."""
    if not placements:
        return True
    all_placed = db.execute(_PLACE, placements).rowcount == len(placements)
    if not all_placed:
        messages.purge(db, [placement["message_seq"] for placement in placements])
    return all_placed


def touch(db: Connection, owner: str, ids: Collection[str]) -> None:
    db.execute(_TOUCH, {"ids": list(ids), "caller": owner, "now": time.time()})


def remove(db: Connection, thread_id: str) -> None:
    held = delete(t.thread_messages).where(t.thread_messages.c.thread_id == thread_id)
    messages.purge(db, db.scalars(held.returning(t.thread_messages.c.message_seq)).all())
    db.execute(delete(t.summaries).filter_by(thread_id=thread_id))
    removal = delete(t.threads).where(t.threads.c.id == thread_id).returning(t.threads.c.conversation_id)
    if conversation_id := db.scalar(removal):
        files.release(db, conversation_id)
