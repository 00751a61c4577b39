"""Stores the events of this process's attempts, in one transaction for all that have some."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row

from app.errors import GatewayError, presentable
from app.runs.events import Event, TurnDelta, now
from app.runs.log import stored
from app.runs.log.readers import Readers
from app.runs.story import Story, TurnStory
from app.store import runs
from app.store.database import Database
from app.store.run_events import StoredEvent
from app.store.runs import FINISHED, Hold
from app.teams.turn import Cancelled, HandedOver

_BATCH_SECONDS = 0.08
"""How long text waits for more of it. Any other event is stored at once."""

Change = Callable[[Connection], object]


def why_lost(row: Row[Any] | None) -> GatewayError:
    """For an attempt that holds this run no more."""
    return Cancelled("The run was cancelled.") if row is None or row.status in FINISHED else HandedOver()


@dataclass(slots=True)
class _Batch:
    hold: Hold
    events: list[StoredEvent] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def store(self, db: Connection) -> GatewayError | None:
        if stored.append(db, self.hold, self.events, **self.columns):
            for change in self.changes:
                change(db)
            return None
        row = runs.find(db, self.hold.run_id)
        # This very batch, where the answer to its commit was lost.
        is_stored = row and (row.attempt, row.last_event) == (self.hold.attempt_no, self.events[-1].id)
        return None if is_stored else why_lost(row)


class Writer:
    """One attempt's way to its run's log. The story runs a moment ahead of what is stored."""

    def __init__(
        self, batcher: "Batcher", row: Row[Any], story: Story, on_loss: Callable[[GatewayError], None]
    ) -> None:
        self.hold = Hold(row.id, row.attempt)
        self.story = story
        self._batcher = batcher
        self._on_loss = on_loss
        self._last_id: int = row.last_event
        self._batch = _Batch(self.hold)
        self._unwritten: dict[TurnStory, tuple[datetime, list[str]]] = {}
        self._loss: GatewayError | None = None

    def hear(self, turn: TurnStory, text: str) -> None:
        turn.pieces.append(text)
        if turn not in self._unwritten:
            self._unwritten[turn] = now(), []
        self._unwritten[turn][1].append(text)
        self._batcher.expect(self, urgent=False)

    def add(self, *events: Event, change: Change | None = None, **columns: Any) -> None:
        """`change`, and `columns` of the run's row, are stored together with the events or not at all."""
        self._append(*events)
        for event in events:
            self.story.add(event)
        self._batch.columns |= columns
        self._batch.changes += [change] if change else []
        self._batcher.expect(self, urgent=True)

    async def flush(self) -> None:
        """Returns once all is stored. Raises where the attempt has lost its run."""
        self._batcher.expect(self, urgent=True)
        await self._batch.ended.wait()
        if self._loss:
            raise self._loss

    def take_batch(self) -> _Batch:
        self._append()
        batch, self._batch = self._batch, _Batch(self.hold)
        return batch

    def lose(self, reason: GatewayError) -> None:
        self._loss = self._loss or reason
        self._on_loss(reason)

    def _append(self, *events: Event) -> None:
        deltas = [TurnDelta(**turn.names, at=at, text="".join(texts)) for turn, (at, texts) in self._unwritten.items()]
        new = stored.numbered([*deltas, *events], self._last_id)
        self._unwritten.clear()
        self._batch.events += new
        self._last_id += len(new)


class Batcher:
    """One for all the writers of a process."""

    def __init__(self, database: Database, readers: Readers) -> None:
        self._database = database
        self._readers = readers
        self._expected: set[Writer] = set()
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def expect(self, writer: Writer, *, urgent: bool) -> None:
        self._expected.add(writer)
        if urgent:
            self._due.set()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._due.set)

    async def store(self) -> None:
        """The next batches, once they are due."""
        await self._due.wait()
        self._due.clear()
        if self._timer:
            self._timer.cancel()
        writers, self._expected, self._timer = self._expected, set(), None
        with self._database.patiently():
            await self._store({writer: writer.take_batch() for writer in writers})

    async def _store(self, batches: dict[Writer, _Batch]) -> None:
        filled = {writer: batch for writer, batch in batches.items() if batch.events}
        losses = await self._write(list(filled.values())) if filled else []
        for (writer, batch), loss in zip(filled.items(), losses, strict=True):
            if loss:
                writer.lose(loss)
            else:
                self._readers.tell(writer.hold.run_id, batch.events)
        for batch in batches.values():
            batch.ended.set()

    async def _write(self, batches: Sequence[_Batch]) -> list[GatewayError | None]:
        try:
            return await self._database.write(lambda db: [batch.store(db) for batch in batches])
        except Exception as error:
            if batches[1:]:  # One run's fault must not interrupt the others.
                return [loss for batch in batches for loss in await self._write([batch])]
            presentable(error)  # For the log. Another attempt takes the run up from what is stored.
            return [HandedOver()]
