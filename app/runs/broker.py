"""Brings a run's events to those who follow it, whichever process stores them."""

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
"""While none of the runs that are followed is running elsewhere."""
_PAGE = 200


@dataclass(slots=True, eq=False)
class _Reader:
    """A reader has no queue. One that falls behind reads on from the database."""

    after: int
    until_waiting: bool
    latest: Sequence[StoredEvent] = ()
    news: asyncio.Event = field(default_factory=asyncio.Event)


class EventBroker:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_run = defaultdict[str, set[_Reader]](set)
        self._polling: asyncio.Task[None] | None = None
        self._closed = False
        self._publishing_locally: set[str] = set()

    async def follow(
        self, run_id: str, after: int, patience: float, *, until_waiting: bool = False
    ) -> AsyncGenerator[Sequence[StoredEvent]]:
        """The events after that id, up to the last. An empty batch stands for `patience` seconds of silence.

        With `until_waiting` they also end where the run waits for a person.
        """
        with self._reading(run_id, _Reader(after, until_waiting)) as reader:
            while True:
                reader.news.clear()
                events, over = await self._next(run_id, reader)
                if events:
                    reader.after = events[-1].id
                    yield events
                if over:
                    return
                if self._closed and not reader.news.is_set():
                    detail = f"This server is shutting down. Run {run_id} goes on: follow it again."
                    raise Unavailable(detail, phrase="shutting down")
                while not await _is_set_within(reader.news, patience):
                    yield ()

    async def pieces(self, run_id: str, event: StoredEvent) -> AsyncGenerator[str]:
        """Give an event's data. A long one comes in pieces, so that a reader who takes nothing holds little."""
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
        """Of events that have just been stored."""
        for reader in self._by_run.get(run_id, ()):
            reader.latest = events
            reader.news.set()

    @contextmanager
    def publishing_locally(self, run_id: str) -> Iterator[None]:
        """Meanwhile this process tells of all that run's events, and it need not be polled."""
        self._publishing_locally.add(run_id)
        self.publish(run_id)  # Of what was stored before, and has not been polled yet.
        try:
            yield
        finally:
            self._publishing_locally.discard(run_id)

    def close(self) -> None:
        """Each reader gets what is stored, and then an error."""
        self._closed = True
        for run_id in self._by_run:
            self.publish(run_id)

    async def _next(self, run_id: str, reader: _Reader) -> tuple[Sequence[StoredEvent], bool]:
        """The next events, and whether none will follow them."""
        latest, reader.latest = reader.latest, ()
        if latest and latest[0].id == reader.after + 1:
            return latest, latest[-1].type == "run.finished"
        try:
            events, has_more, over = await self._database.read(_page, run_id, reader.after, reader.until_waiting)
        except DatabaseUnavailable:
            return (), False
        if has_more:
            reader.news.set()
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
        """One query for all the runs that other processes may write."""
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
                                reader.news.set()


def _is_over(row: Row, until_waiting: bool) -> bool:
    return row.status in FINISHED or (until_waiting and row.status == Status.WAITING)


def _page(db: Connection, run_id: str, after: int, until_waiting: bool) -> tuple[list[StoredEvent], bool, bool]:
    """Return the next events, whether more are stored, and whether none will follow."""
    events, row = journal.page(db, run_id, after, _PAGE), runs.find(db, run_id)
    has_more = row is not None and (events[-1].id if events else after) < row.last_event
    return events, has_more, row is None or (_is_over(row, until_waiting) and not has_more)


async def _is_set_within(news: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await news.wait()
    return news.is_set()
