"""Keeps long threads in memory, so that a turn reads only the messages that have come since the last."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import orjson
from cachetools import LRUCache

from app.store import threads, turns
from app.store.connection import Connection
from app.store.database import Database
from muster.teams.messages import MessageKind, ThreadMessage, kind_of

_MAX_BYTES = 32 * 2**20
_MESSAGE_BYTES = 600
"""About what a message takes besides its text."""
_SHORTEST = 32
"""A thread with fewer messages is read as quickly as it is checked."""


@dataclass(frozen=True, slots=True)
class StoredThread:
    """Turns share it, so nobody may change its messages."""

    messages: Sequence[ThreadMessage]
    ids: frozenset[str]
    leader: str = ""
    """The agent that last brought it a question of the user's."""
    created_at: float = 0
    last_seq: int = 0
    encoded: Sequence[bytes] = ()
    """`messages` as the items of a JSON array, in pieces. It is empty for a short thread."""
    size: int = 0
    waiting_runs: tuple[str, ...] = ()
    """Of a leader's thread: the runs that have had a turn on it, and now wait for a person."""

    def without_waiting(self, history: Sequence[ThreadMessage]) -> Sequence[ThreadMessage]:
        """No agent must act on a question whose run waits for a person. A run's messages begin with its id."""
        waiting = self.waiting_runs
        return [message for message in history if not message["id"].startswith(waiting)] if waiting else history

    def encoded_with(self, added: Sequence[ThreadMessage]) -> list[bytes]:
        """Return its messages and then these, as the items of a JSON array, in pieces."""
        rest = added if self.encoded else [*self.messages, *added]
        items = orjson.dumps(rest)[1:-1]
        return [*self.encoded, b"," + items if self.encoded else items] if rest else [*self.encoded]


_EMPTY = StoredThread((), frozenset())


class ThreadCache:
    """Every read asks the database, so a change by another process is never missed."""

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
        if len(thread.messages) >= _SHORTEST and thread.size <= _MAX_BYTES:
            self._threads[thread_id] = thread
        else:
            self.forget(thread_id)
        return thread

    def forget(self, thread_id: str) -> None:
        self._threads.pop(thread_id, None)


def _up_to_date(db: Connection, owner: str, thread_id: str, known: StoredThread) -> StoredThread:
    new, last_seq = threads.read_after(db, owner, thread_id, known.last_seq)
    messages, ids = [*known.messages, *new], known.ids.union([message["id"] for message in new])
    senders = (
        each["additional_kwargs"].get("sender") for each in reversed(new) if kind_of(each) == MessageKind.REQUEST
    )
    leader = str(next(senders, known.leader))
    if len(messages) < _SHORTEST:
        return StoredThread(messages, ids, leader)
    created_at, count = threads.extent(db, owner, thread_id)
    # A thread only grows, unless it was deleted and made again under the same id.
    if known is not _EMPTY and (created_at, count) != (known.created_at, len(messages)):
        return _up_to_date(db, owner, thread_id, _EMPTY)
    encoded = known.encoded_with(new)
    # Each text is held twice.
    size = known.size + _MESSAGE_BYTES * len(new) + 2 * len(encoded[-1]) if new else known.size
    return StoredThread(messages, ids, leader, created_at, last_seq, encoded, size)
