"""Delivers a run's events to its readers, whichever process stores those events."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from app.errors import NotFound, Unavailable
from app.store import journal, runs
from app.store.connection import Connection, Row
from app.store.database import Database
from app.store.journal import StoredEvent
from app.store.runs import FINISHED
from app.store.transactions import DatabaseUnavailable
from muster.run.views import Status

_POLL_SECONDS = 0.02
_IDLE_POLL_SECONDS = 0.05
"""The polling interval while none of the followed runs is running in another process."""
_PAGE = 200


@dataclass(slots=True, eq=False)
class _Reader:
    """One reader's position in a run. It has no queue: a reader that falls behind catches up from the database."""

    after: int
    until_waiting: bool
    latest: Sequence[StoredEvent] = ()
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)


class EventBroker:
    """Wakes readers when this process stores events, and polls the database for the events of other processes."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_run = defaultdict[str, set[_Reader]](set)
        self._polling: asyncio.Task[None] | None = None
        self._closed = False
        self._publishing_locally: set[str] = set()

    async def follow(
        self, run_id: str, after: int, patience: float, *, until_waiting: bool = False
    ) -> AsyncGenerator[Sequence[StoredEvent]]:
        """Yield batches of the events after id `after`, to the run's end. An empty batch means `patience` idle seconds.

        With `until_waiting` they also end where the run waits for a person.
        """
        with self._reading(run_id, _Reader(after, until_waiting)) as reader:
            while True:
                reader.wakeup.clear()
                events, over = await self._next(run_id, reader)
                if events:
                    reader.after = events[-1].id
                    yield events
                if over:
                    return
                if self._closed and not reader.wakeup.is_set():
                    detail = f"This server is shutting down. Run {run_id} goes on: follow it again."
                    raise Unavailable(detail, phrase="shutting down")
                while not await _is_set_within(reader.wakeup, patience):
                    yield ()

    async def pieces(self, run_id: str, event: StoredEvent) -> AsyncGenerator[str]:
        """Yield an event's data. A long event comes in chunks, so that a stalled reader holds little memory."""
        yield event.data
        offset = len(event.data)
        while not event.is_whole:
            if (piece := await self._database.read(journal.event_chunk, run_id, event.id, offset)) is None:
                raise NotFound("The run was deleted.", phrase="run not found")
            if not piece:
                return
            offset += len(piece)
            yield piece

    def publish(self, run_id: str, events: Sequence[StoredEvent] = ()) -> None:
        """Wake the run's readers, and pass them the events that have just been stored."""
        for reader in self._by_run.get(run_id, ()):
            reader.latest = events
            reader.wakeup.set()

    @contextmanager
    def publishing_locally(self, run_id: str) -> Iterator[None]:
        """Stop polling for a run during the block, because this process publishes all of its events."""
        self._publishing_locally.add(run_id)
        self.publish(run_id)  # Readers may not have seen the events stored since the last poll.
        try:
            yield
        finally:
            self._publishing_locally.discard(run_id)

    def close(self) -> None:
        """End all streams. Each reader gets the stored events, and then `Unavailable` if its run is unfinished."""
        self._closed = True
        for run_id in self._by_run:
            self.publish(run_id)

    async def _next(self, run_id: str, reader: _Reader) -> tuple[Sequence[StoredEvent], bool]:
        """Return the reader's next events, and whether they are the last."""
        latest, reader.latest = reader.latest, ()
        if latest and latest[0].id == reader.after + 1:
            return latest, latest[-1].type == "run.finished"
        try:
            events, has_more, over = await self._database.read(_page, run_id, reader.after, reader.until_waiting)
        except DatabaseUnavailable:
            return (), False
        if has_more:
            reader.wakeup.set()
        return events, over

    @contextmanager
    def _reading(self, run_id: str, reader: _Reader) -> Iterator[_Reader]:
        self._by_run[run_id].add(reader)
        self._polling = self._polling or asyncio.create_task(self._poll())
        try:
            yield reader
        finally:
            self._by_run[run_id].remove(reader)
            if not self._by_run[run_id]:
                del self._by_run[run_id]
            if not self._by_run:
                self._polling.cancel()
                self._polling = None

    async def _poll(self) -> None:
        """Wake the readers of runs that other processes may write to, with one query per interval for all of them."""
        rows: dict[str, Row] = {}
        while True:
            is_busy = any(row.status == Status.RUNNING for row in rows.values())
            await asyncio.sleep(_POLL_SECONDS if is_busy else _IDLE_POLL_SECONDS)
            rows = {}
            if elsewhere := self._by_run.keys() - self._publishing_locally:
                with suppress(DatabaseUnavailable):
                    rows = await self._database.read(runs.progress, elsewhere)
                    for run_id in elsewhere:
                        for reader in self._by_run.get(run_id, ()):
                            row = rows.get(run_id)
                            if not row or row.last_event > reader.after or _is_over(row, reader.until_waiting):
                                reader.wakeup.set()


def _is_over(row: Row, until_waiting: bool) -> bool:
    return row.status in FINISHED or (until_waiting and row.status == Status.WAITING)


def _page(db: Connection, run_id: str, after: int, until_waiting: bool) -> tuple[list[StoredEvent], bool, bool]:
    """Return the next events, whether more are stored, and whether none will follow."""
    events, row = journal.page(db, run_id, after, _PAGE), runs.find(db, run_id)
    has_more = row is not None and (events[-1].id if events else after) < row.last_event
    return events, has_more, row is None or (_is_over(row, until_waiting) and not has_more)


async def _is_set_within(wakeup: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wakeup.wait()
    return wakeup.is_set()
