"""Queries on threads, with their search index, their leaders' briefings, and a cache of long threads.

Every thread has a row with its owner and metadata. Only on the embedded upstream are its messages stored here too.
Threads are searched by label, which is a hash of an owner, a metadata key and its value.
"""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import orjson
from cachetools import LRUCache
from sqlalchemy import Text, bindparam, delete, exists, func, insert, select, update

from app.store import files, messages, turns
from app.store import tables as t
from app.store.connection import Connection, Row, hash_of
from app.store.database import Database
from app.store.messages import Placement
from app.store.tables import briefings, thread_labels
from muster.teams.messages import MessageKind, ThreadMessage, kind_of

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
_APPEND = insert(t.thread_messages).from_select(
    ["thread_id", "message_id", "message_seq"],
    select(t.threads.c.id, _MESSAGE_ID, bindparam("message_seq", type_=t.Seq)).where(
        t.threads.c.id == bindparam("thread_id"),
        t.threads.c.owner == bindparam("owner"),
        ~exists().where(t.thread_messages.c.thread_id == t.threads.c.id, t.thread_messages.c.message_id == _MESSAGE_ID),
    ),
)


def create(db: Connection, owner: str, metadata_by_id: Mapping[str, Mapping[str, Any]]) -> Sequence[Row]:
    """Create the threads that do not exist, and return the rows of all of them, whoever owns them."""
    now = time.time()
    taken = find(db, metadata_by_id)
    new = {thread_id: metadata_by_id[thread_id] for thread_id in metadata_by_id.keys() - {row.id for row in taken}}
    if not new:
        return taken
    stamps = {"owner": owner, "created_at": now, "updated_at": now}
    db.execute(_ADD, [{"id": thread_id, "metadata": metadata} | stamps for thread_id, metadata in new.items()])
    add_labels(db, [row for each, metadata in new.items() for row in label_rows(each, owner, now, metadata)])
    return find(db, metadata_by_id)


def find(db: Connection, ids: Collection[str]) -> Sequence[Row]:
    return db.rows(_FIND, {"ids": list(ids)})


def candidates(db: Connection, owner: str, metadata: Mapping[str, Any], ids: Collection[str] | None) -> Iterator[Row]:
    """Yield a caller's threads, newest first. Threads that do not match `metadata` or `ids` may be left out."""
    if ids is not None and len(ids) <= _MOST_IDS:
        own = (row for row in find(db, ids) if row.owner == owner)
        yield from sorted(own, key=lambda row: (-row.created_at, row.id))
        return
    wanted: dict[str, object] = {"label": rarest_label(db, owner, metadata)} if metadata else {"owner": owner}
    skipped, most = 0, _FIRST_PAGE
    while True:
        rows = db.rows(_LABELLED if metadata else _OWNED, wanted | {"skipped": skipped, "most": most})
        yield from (row for row in rows if row.owner == owner)
        if len(rows) < most:
            return
        skipped, most = skipped + most, min(most * 2, _LARGEST_PAGE)


def idle(db: Connection, since: float, after: str, limit: int) -> Sequence[Row]:
    """Return a page of the threads unchanged since `since`, in order of id, starting after the id `after`."""
    query = select(t.threads).where(t.threads.c.updated_at < since, t.threads.c.id > after)
    return db.rows(query.order_by(t.threads.c.id).limit(limit))


def read(db: Connection, owner: str, thread_id: str) -> list[Any]:
    return read_after(db, owner, thread_id, 0)[0]


def read_after(db: Connection, owner: str, thread_id: str, seq: int) -> tuple[list[Any], int]:
    """Return the messages that were placed after `seq`, and the `seq` of the last."""
    rows = db.rows(_READ, {"id": thread_id, "owner": owner, "after": seq})
    return [messages.with_quote(body, quote) for _, body, quote in rows], rows[-1][0] if rows else seq


def extent(db: Connection, owner: str, thread_id: str) -> tuple[float, int]:
    """Return when a thread was created, and how many messages it has. Both are 0 if it does not exist."""
    created_at, count = db.row(_EXTENT, {"id": thread_id, "owner": owner}) or (0, 0)
    return created_at, count


def append(db: Connection, placements: Sequence[Placement]) -> bool:
    """Append each message to its thread. Return False if any thread already had that id, or has been deleted."""
    if not placements:
        return True
    all_placed = db.changed(_APPEND, placements) == len(placements)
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
        remove_labels(db, label_rows(row.id, row.owner, row.created_at, row.metadata))
        if row.conversation_id:
            files.release(db, row.conversation_id)


# Labels, the index for searching threads. They are stored, so a change in how they are made needs a migration.

_KEYS_COMPARED = 8
_COUNTED_UP_TO = 100
_ADD_LABELS = insert(thread_labels)
_REMOVE_LABELS = delete(thread_labels).where(*(column == bindparam(column.name) for column in thread_labels.c))
_LABEL_SAMPLE = select(thread_labels.c.label).where(thread_labels.c.label == bindparam("label")).limit(_COUNTED_UP_TO)
_COUNT_LABELLED = select(func.count()).select_from(_LABEL_SAMPLE.subquery())


def label_rows(thread_id: str, owner: str, created_at: float, metadata: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"label": label, "created_at": created_at, "thread_id": thread_id} for label in {*_labels(owner, metadata)}]


def add_labels(db: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        db.execute(_ADD_LABELS, rows)


def remove_labels(db: Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        db.execute(_REMOVE_LABELS, rows)


def rarest_label(db: Connection, owner: str, metadata: Mapping[str, Any]) -> int:
    """Return the least common of the labels that every thread with this metadata has."""
    labels = list(islice(_labels(owner, metadata), _KEYS_COMPARED))
    return min(labels, key=lambda label: db.scalars(_COUNT_LABELLED, {"label": label})) if labels[1:] else labels[0]


def _labels(owner: str, metadata: Mapping[str, Any]) -> Iterator[int]:
    for key, value in metadata.items():
        yield hash_of("\0".join((owner, key, _canonical_text(value))))


def _canonical_text(value: object) -> str:
    """Return the text to hash for a value. Equal values, like 1 and 1.0, match, and so do all lists and objects."""
    if isinstance(value, float) and not value.is_integer():
        return repr(value)
    if isinstance(value, int | float):
        return str(int(value))
    return value if isinstance(value, str) else ""


# Briefings: the team that each leader's thread was last briefed on.

_BRIEFING_OF_THREAD = briefings.c.thread_id == bindparam("thread_id")
_BRIEFED_TEAM = select(briefings.c.roster).where(_BRIEFING_OF_THREAD)
_FORGET_BRIEFING = delete(briefings).where(_BRIEFING_OF_THREAD)
_RECORD_BRIEFING = insert(briefings)


def briefed_team(db: Connection, thread_id: str) -> str | None:
    return db.scalar(_BRIEFED_TEAM, {"thread_id": thread_id})


def record_briefing(db: Connection, thread_id: str, new_roster: str) -> bool:
    """Record the team that a leader's thread is briefed on. Return False if that team was already recorded."""
    if briefed_team(db, thread_id) == new_roster:
        return False
    forget_briefing(db, thread_id)
    db.execute(_RECORD_BRIEFING, {"thread_id": thread_id, "roster": new_roster})
    return True


def forget_briefing(db: Connection, thread_id: str) -> None:
    db.execute(_FORGET_BRIEFING, {"thread_id": thread_id})


# The cache of long threads, with which a turn reads only the messages that are new.

_MAX_BYTES = 32 * 2**20
_MESSAGE_BYTES = 600
"""Roughly how much memory a message takes, apart from its text."""
_MIN_CACHED_MESSAGES = 32
"""A thread with fewer messages is not cached, because reading it is as quick as checking a cached copy."""


@dataclass(frozen=True, slots=True)
class StoredThread:
    """A snapshot of a thread. Turns share it, so its messages must not be changed."""

    messages: Sequence[ThreadMessage]
    ids: frozenset[str]
    leader: str = ""
    """The agent that last sent this thread a question of the user's."""
    created_at: float = 0
    last_seq: int = 0
    encoded: Sequence[bytes] = ()
    """`messages` as the items of a JSON array, in fragments. It is empty for a short thread."""
    size: int = 0
    waiting_runs: tuple[str, ...] = ()
    """For a leader's thread, the runs that have had a turn on it and now wait for a person."""

    def without_waiting(self, history: Sequence[ThreadMessage]) -> Sequence[ThreadMessage]:
        """Return `history` without the messages of waiting runs, so that no agent acts on their questions.

        The id of a run's message begins with the run's id.
        """
        waiting = self.waiting_runs
        return [message for message in history if not message["id"].startswith(waiting)] if waiting else history

    def encoded_with(self, added: Sequence[ThreadMessage]) -> list[bytes]:
        """Return the thread's messages followed by `added`, as the items of a JSON array, in fragments."""
        rest = added if self.encoded else [*self.messages, *added]
        items = orjson.dumps(rest)[1:-1]
        return [*self.encoded, b"," + items if self.encoded else items] if rest else [*self.encoded]


_EMPTY = StoredThread((), frozenset())


class ThreadCache:
    """Caches long threads. Every read still checks the database, so a change by another process is never missed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._threads: LRUCache[str, StoredThread] = LRUCache(_MAX_BYTES, lambda thread: thread.size)

    async def read(self, owner: str, thread_id: str, *, of_leader: bool) -> StoredThread:
        def read(db: Connection, known: StoredThread) -> StoredThread:
            thread = _up_to_date(db, owner, thread_id, known)
            has_answered = of_leader and any(message["type"] == "ai" for message in thread.messages)
            waiting = turns.waiting_runs(db, thread_id) if has_answered else ()
            return replace(thread, waiting_runs=tuple(waiting)) if waiting else thread

        thread = await self._database.read(read, self._threads.get(thread_id, _EMPTY))
        if len(thread.messages) >= _MIN_CACHED_MESSAGES and thread.size <= _MAX_BYTES:
            self._threads[thread_id] = thread
        else:
            self.forget(thread_id)
        return thread

    def forget(self, thread_id: str) -> None:
        self._threads.pop(thread_id, None)


def _up_to_date(db: Connection, owner: str, thread_id: str, known: StoredThread) -> StoredThread:
    new, last_seq = read_after(db, owner, thread_id, known.last_seq)
    messages, ids = [*known.messages, *new], known.ids.union([message["id"] for message in new])
    senders = (
        each["additional_kwargs"].get("sender") for each in reversed(new) if kind_of(each) == MessageKind.REQUEST
    )
    leader = str(next(senders, known.leader))
    if len(messages) < _MIN_CACHED_MESSAGES:
        return StoredThread(messages, ids, leader)
    created_at, count = extent(db, owner, thread_id)
    # A thread only grows, unless it was deleted and made again under the same id.
    if known is not _EMPTY and (created_at, count) != (known.created_at, len(messages)):
        return _up_to_date(db, owner, thread_id, _EMPTY)
    encoded = known.encoded_with(new)
    # Each text is held twice.
    size = known.size + _MESSAGE_BYTES * len(new) + 2 * len(encoded[-1]) if new else known.size
    return StoredThread(messages, ids, leader, created_at, last_seq, encoded, size)
