"""Threads and their owners, and on the embedded upstream the order of their messages."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Text, bindparam, delete, exists, func, insert, select, update

from app.store import files, labels, messages
from app.store import tables as t
from app.store.connection import Connection, Row
from app.store.messages import Placement

_MOST_IDS = 10_000
_FIRST_PAGE, _LARGEST_PAGE = 128, 8192

_ADD = insert(t.threads)
_PAGE = select(t.threads).limit(bindparam("most")).offset(bindparam("skipped"))
_OWNED = _PAGE.filter_by(owner=bindparam("owner")).order_by(t.threads.c.created_at.desc(), t.threads.c.id)
_LABELLED = (
    _PAGE.join(t.thread_labels, t.thread_labels.c.thread_id == t.threads.c.id)
    .where(t.thread_labels.c.label == bindparam("label"))
    .order_by(t.thread_labels.c.created_at.desc(), t.thread_labels.c.thread_id)
)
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


def create(db: Connection, owner: str, metadata_by_id: Mapping[str, Mapping[str, Any]]) -> Sequence[Row]:
    """Create those that do not exist, and return the rows of all, whoever owns them."""
    now = time.time()
    taken = find(db, metadata_by_id)
    new = {thread_id: metadata_by_id[thread_id] for thread_id in metadata_by_id.keys() - {row.id for row in taken}}
    if not new:
        return taken
    stamps = {"owner": owner, "created_at": now, "updated_at": now}
    db.execute(_ADD, [{"id": thread_id, "metadata": metadata} | stamps for thread_id, metadata in new.items()])
    labels.add_labels(db, [row for each, metadata in new.items() for row in labels.label_rows(each, owner, now, metadata)])
    return find(db, metadata_by_id)


def find(db: Connection, ids: Collection[str]) -> Sequence[Row]:
    return db.rows(_FIND, {"ids": list(ids)})


def candidates(db: Connection, owner: str, metadata: Mapping[str, Any], ids: Collection[str] | None) -> Iterator[Row]:
    """Give a caller's threads, newest first. Those that lack this metadata, or one of `ids`, may be left out."""
    if ids is not None and len(ids) <= _MOST_IDS:
        own = (row for row in find(db, ids) if row.owner == owner)
        yield from sorted(own, key=lambda row: (-row.created_at, row.id))
        return
    wanted: dict[str, object] = {"label": labels.rarest_label(db, owner, metadata)} if metadata else {"owner": owner}
    skipped, most = 0, _FIRST_PAGE
    while True:
        rows = db.rows(_LABELLED if metadata else _OWNED, wanted | {"skipped": skipped, "most": most})
        yield from (row for row in rows if row.owner == owner)
        if len(rows) < most:
            return
        skipped, most = skipped + most, min(most * 2, _LARGEST_PAGE)


def idle(db: Connection, since: float, after: str, limit: int) -> Sequence[Row]:
    """Those unchanged since then, by id, from `after` on."""
    query = select(t.threads).where(t.threads.c.updated_at < since, t.threads.c.id > after)
    return db.rows(query.order_by(t.threads.c.id).limit(limit))


def read(db: Connection, owner: str, thread_id: str) -> list[Any]:
    return read_after(db, owner, thread_id, 0)[0]


def read_after(db: Connection, owner: str, thread_id: str, seq: int) -> tuple[list[Any], int]:
    """Return the messages that were placed after `seq`, and the `seq` of the last."""
    rows = db.rows(_READ, {"id": thread_id, "owner": owner, "after": seq})
    return [messages.whole(body, quote) for _, body, quote in rows], rows[-1][0] if rows else seq


def extent(db: Connection, owner: str, thread_id: str) -> tuple[float, int]:
    """Return when a thread was created, and how many messages it has. Both are 0 for one that is gone."""
    created_at, count = db.row(_EXTENT, {"id": thread_id, "owner": owner}) or (0, 0)
    return created_at, count


def append(db: Connection, placements: Sequence[Placement]) -> bool:
    """Put each message at its thread's end. False where some thread had that id already, or is gone."""
    if not placements:
        return True
    all_placed = db.changed(_PLACE, placements) == len(placements)
    if not all_placed:
        messages.purge(db, [placement["message_seq"] for placement in placements])
    return all_placed


def touch(db: Connection, owner: str, ids: Collection[str]) -> None:
    db.execute(_TOUCH, {"ids": list(ids), "caller": owner, "now": time.time()})


def remove(db: Connection, thread_id: str) -> None:
    held = delete(t.thread_messages).where(t.thread_messages.c.thread_id == thread_id)
    messages.purge(db, db.scalars(held.returning(t.thread_messages.c.message_seq)))
    db.execute(delete(t.summaries).filter_by(thread_id=thread_id))
    if row := db.row(delete(t.threads).filter_by(id=thread_id).returning(t.threads)):
        labels.remove_labels(db, labels.label_rows(row.id, row.owner, row.created_at, row.metadata))
        if row.conversation_id:
            files.release(db, row.conversation_id)
