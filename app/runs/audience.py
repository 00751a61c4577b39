"""Brings a run's events to those who follow it, whichever process stores them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from sqlalchemy import Connection

from app.errors import Unavailable
from app.store import run_events, runs
from app.store.database import Database
from app.store.run_events import StoredEvent
from app.store.runs import FINISHED
from app.store.transactions import DatabaseAway

_POLL_SECONDS = 0.05
_PAGE = 200


@dataclass(slots=True, eq=False)
class _Seat:
    """A reader has no queue. One that falls behind reads on from the database."""

    after: int
    latest: Sequence[StoredEvent] = ()
    news: asyncio.Event = field(default_factory=asyncio.Event)


class Audience:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._seats = defaultdict[str, set[_Seat]](set)
        self._polling: asyncio.Task[None] | None = None
        self._closed = False
        self.told_of: set[str] = set()
        """The runs that this process writes, and so need not be polled."""

    async def follow(self, run_id: str, after: int, patience: float) -> AsyncGenerator[Sequence[StoredEvent]]:
        """The events after that id, up to the last. An empty batch stands for `patience` seconds of silence."""
        with self._seated(run_id, after) as seat:
            while True:
                seat.news.clear()
                events, over = await self._next(run_id, seat)
                if events:
                    seat.after = events[-1].id
                    yield events
                if over:
                    return
                if self._closed and not seat.news.is_set():
                    detail = f"This server is shutting down. Run {run_id} goes on: follow it again."
                    raise Unavailable(detail, phrase="shutting down")
                while not await _is_set_within(seat.news, patience):
                    yield ()

    def tell(self, run_id: str, events: Sequence[StoredEvent] = ()) -> None:
        """Of events that have just been stored."""
        for seat in self._seats.get(run_id, ()):
            seat.latest = events
            seat.news.set()

    def close(self) -> None:
        """Each reader gets what is stored, and then an error."""
        self._closed = True
        for run_id in self._seats:
            self.tell(run_id)

    async def _next(self, run_id: str, seat: _Seat) -> tuple[Sequence[StoredEvent], bool]:
        """The next events, and whether none will follow them."""
        latest, seat.latest = seat.latest, ()
        if latest and latest[0].id == seat.after + 1:
            return latest, latest[-1].type == "run.finished"
        try:
            events, over = await self._database.read(_page, run_id, seat.after)
        except DatabaseAway:
            return (), False
        if len(events) == _PAGE:
            seat.news.set()
        return events, over

    @contextmanager
    def _seated(self, run_id: str, after: int) -> Iterator[_Seat]:
        self._seats[run_id].add(seat := _Seat(after))
        self._polling = self._polling or asyncio.create_task(self._poll())
        try:
            yield seat
        finally:
            self._seats[run_id].remove(seat)
            if not self._seats[run_id]:
                del self._seats[run_id]
            if not self._seats:
                self._polling.cancel()
                self._polling = None

    async def _poll(self) -> None:
        """One query for all the runs that other processes may write."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if elsewhere := self._seats.keys() - self.told_of:
                with suppress(DatabaseAway):
                    last = await self._database.read(runs.last_events, elsewhere)
                    for run_id in elsewhere:
                        for seat in self._seats.get(run_id, ()):
                            if run_id not in last or last[run_id] > seat.after:
                                seat.news.set()


def _page(db: Connection, run_id: str, after: int) -> tuple[list[StoredEvent], bool]:
    events, row = run_events.page(db, run_id, after, _PAGE), runs.find(db, run_id)
    return events, row is None or (row.status in FINISHED and (events[-1].id if events else after) >= row.last_event)


async def _is_set_within(news: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await news.wait()
    return news.is_set()
