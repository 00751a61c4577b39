"""The journal of a durable run, through which one attempt writes its events and steps to the database."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

import orjson

from app.errors import GatewayError, public_error
from app.runs.broker import EventBroker
from app.store import journal, outbox, runs, spending
from app.store.connection import Connection, Row
from app.store.database import Database
from app.store.journal import StoredEvent
from app.store.runs import FINISHED, FencingToken
from app.teams import frames
from app.workload import Cancelled, CancelScope, HandedOver
from muster.context import truncate
from muster.run import events
from muster.run.events import Input
from muster.run.journal import Spending, Step, Steps
from muster.run.state import RunState
from muster.run.views import Pending
from muster.usage import Usage
from muster.validation import as_json

_TEXT_SECONDS = 0.08
"""Roughly how long streamed text and a turn's start are buffered. Every other event is stored at once."""
_ESTIMATE_SECONDS = 1
"""How long the usage estimate of a model call is buffered, in the hope of sharing another write's transaction."""
_CHARS_SHOWN = 2000
"""How much of a tool's arguments and result an event shows. The steps and the agent's thread keep them whole."""


class Suspended(HandedOver):
    """All of the run's turns are waiting, so the run leaves this process until the time `until`."""

    def __init__(self, until: float) -> None:
        super().__init__()
        self.until = until


def reason_to_stop(row: Row | None) -> GatewayError:
    """Return the error that stops an attempt which no longer owns its run, given the run's current row."""
    return Cancelled("The run was cancelled.") if row is None or row.status in FINISHED else HandedOver()


@dataclass(slots=True)
class _Batch:
    """What one transaction stores."""

    events: list[StoredEvent] = field(default_factory=list)
    steps: dict[tuple[str, str], Step] = field(default_factory=dict)
    charges: list[Usage] = field(default_factory=list)
    estimates: list[Usage] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)
    changes: list[Callable[[Connection], object]] = field(default_factory=list)
    after: list[Callable[[], Awaitable[object]]] = field(default_factory=list)
    inputs_read: int = 0
    new_inputs: Mapping[int, Input] = field(default_factory=dict)
    """The decisions and messages that the transaction found waiting, by number."""
    stored: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_empty(self) -> bool:
        return not (self.events or self.steps or self.charges or self.estimates or self.columns or self.changes)


class SqlJournal:
    """A `Journal` that updates its state at once and writes to the database in batches, one transaction at a time."""

    durable = True

    def __init__(self, database: Database, broker: EventBroker, row: Row, state: RunState, steps: Steps) -> None:
        self.token = FencingToken(row.id, row.attempt)
        self.state = state
        self.steps = steps
        self.cancel_scope = CancelScope()
        """Stops the attempt. `HandedOver` keeps the run, `Cancelled` means it has ended, and other reasons fail it."""
        self.on_input: Callable[[], None] | None = None
        """Called when a decision or a message has been added to the state."""
        self.on_outbox: Callable[[], Awaitable[object]] | None = None
        """Awaited when an event for the run's webhook has been stored."""
        self.inputs_read = 0
        self._is_closed = False
        self._database = database
        self._broker = broker
        self._keys = runs.keys(row)
        self._owner: str = row.owner
        self._version: int = row.version
        self._last_id: int = row.last_event
        self._batch = _Batch()
        self._awaited: _Batch | None = None
        """The latest batch whose write has been requested."""
        self._buffered_text: dict[str, tuple[datetime, list[str]]] = {}
        self._held_plan: events.PlanProposed | None = None
        self._chars = Counter[str]()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._writing: asyncio.Task[None] | None = None
        self._stop_reason: GatewayError | None = None
        """Set once a write has failed or been fenced off. Nothing is stored after that."""

    def emit(self, event: events.Event) -> None:
        if isinstance(event, events.TextChunk):
            if event.text and self._chars[event.turn_id] < frames.MAX_CHARS:
                self._buffer_text(event)
        elif isinstance(event, events.PlanProposed) and event.waiting and self._held_plan is None:
            self._held_plan = event
        elif not isinstance(event, events.MessageAdded):
            if isinstance(event, events.TurnEnd):
                self._before_end(event)
            self._append(event := _as_logged(event))
            self.state.add(event)
            self._index_pending(event)
            if isinstance(event, events.TurnStarted):  # Whatever the turn does first is stored with this.
                self._write_within(_TEXT_SECONDS)
            else:
                self._write_now()

    def receive(self, new_inputs: Mapping[int, Input], count: int) -> None:
        """Log decisions and messages, given by number. `count` is the run's total of inputs, including these."""
        if count <= self.inputs_read or self._is_closed or self.cancel_scope.reason:
            return
        for number, event in new_inputs.items():
            # A request may have been withdrawn here while somebody decided it.
            if number > self.inputs_read and event.id not in self.state.received:
                self.emit(event)
        self.inputs_read = count
        if new_inputs:
            self.write_with(partial(journal.drop_inputs, run_id=self.token.run_id, up_to=count))
        if self.on_input:
            self.on_input()

    def close(self) -> None:
        """Accept no more inputs. If one arrives before the attempt's end is stored, another attempt begins."""
        self._is_closed, self.on_input = True, None

    def emit_request(self) -> None:
        """Log the plan that awaits approval. It is held back until now, so that it is stored with the run's status."""
        if self._held_plan:
            self.emit(self._held_plan)

    def put(self, scope: str, name: str, step: Step) -> None:
        self.steps[scope][name] = self._batch.steps[scope, name] = step
        if isinstance(step, Spending):
            self._write_within(_ESTIMATE_SECONDS)
        else:
            self._write_now()

    def charge(self, usage: Usage, *, interrupted: bool = False) -> None:
        """Add a model call's usage to the caller's spending. It is stored with the next step or event."""
        (self._batch.estimates if interrupted else self._batch.charges).append(usage)

    def write_with(
        self,
        change: Callable[[Connection], object] | None = None,
        after: Callable[[], Awaitable[object]] | None = None,
        **columns: Any,
    ) -> None:
        """Run `change`, and set columns of the run's row, in the transaction that stores the current batch.

        `after` is awaited once that has been committed, and before readers hear of it.
        """
        self._batch.changes += [change] if change else []
        self._batch.after += [after] if after else []
        self._batch.columns |= columns
        self._write_now()

    def write_soon(self, change: Callable[[Connection], object]) -> None:
        """Run `change` in the next transaction, which starts no later than buffered text would be stored."""
        self._batch.changes.append(change)
        self._write_within(_TEXT_SECONDS)

    async def flush(self) -> None:
        """Wait until the events and steps so far are stored. If the attempt has lost its run, wait to be cancelled."""
        if self._batch.events:
            self._write_now()
        if self._awaited:
            await self._awaited.stored.wait()
        if self._stop_reason:
            await asyncio.Future()

    async def drain(self) -> None:
        """Store everything, including buffered writes. Raises if the attempt no longer owns its run."""
        self._write_now()
        await self._batch.stored.wait()
        if self._stop_reason:
            raise self._stop_reason

    def suspend(self, until: float) -> None:
        self.cancel_scope.stop(Suspended(until))

    def _index_pending(self, event: events.LogEvent) -> None:
        """Update the table of pending entries for this event, and queue a webhook delivery for a new entry."""
        run_id = self.token.run_id
        if isinstance(event, events.InputReceived):
            self.write_with(partial(journal.remove_pending, run_id=run_id, ids=[event.id]))
        elif isinstance(event, events.InputRequested) or event is self._held_plan:
            entry = event if isinstance(event, Pending) else self.state.plan_entry(len(self.state.plans))
            self.write_with(partial(journal.add_pending, run_id=run_id, owner=self._owner, entry=entry))
            if webhook := self.state.started.webhook:
                self.write_with(partial(outbox.add, run_id=run_id, webhook=webhook, entry_id=entry.id), self.on_outbox)

    def _buffer_text(self, chunk: events.TextChunk) -> None:
        self.state.add(chunk)
        self._chars[chunk.turn_id] += len(chunk.text)
        if chunk.turn_id not in self._buffered_text:
            self._buffered_text[chunk.turn_id] = events.now(), []
            self._write_within(_TEXT_SECONDS)
        self._buffered_text[chunk.turn_id][1].append(chunk.text)

    def _before_end(self, end: events.TurnEnd) -> None:
        turn = self.state.turns[end.turn_id]
        self._batch.steps.pop((turn.start.key, "spending"), None)  # The end has the turn's usage.
        # Not every agent streams, and a reader who joins the deltas should have the whole text all the same.
        if isinstance(end, events.TurnFinished) and end.text.startswith(streamed := turn.text) and end.text != streamed:
            self._buffer_text(events.TextChunk(end.turn_id, "", end.text.removeprefix(streamed)))

    def _append(self, *logged: events.LogEvent) -> None:
        turns = self.state.turns
        deltas = [
            events.TurnDelta(**turns[key].ids, at=at, text="".join(texts))
            for key, (at, texts) in self._buffered_text.items()
        ]
        self._buffered_text.clear()
        self._batch.events += (new := journal.numbered([*deltas, *logged], self._last_id))
        self._last_id += len(new)

    def _write_within(self, seconds: float) -> None:
        """Schedule a write on a tick that all runs share, so that on SQLite their writes also share a commit."""
        loop = asyncio.get_running_loop()
        if (at := math.floor(loop.time() / seconds + 1.1) * seconds) < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_at = loop.call_at(at, self._write_now), at

    def _write_now(self) -> None:
        self._awaited = self._batch
        self._writing = self._writing or asyncio.create_task(self._write_batches())

    async def _write_batches(self) -> None:
        await asyncio.sleep(0)  # Let sibling tasks, such as a reply's tool calls, join the batch.
        while self._awaited is self._batch:
            if self._timer:
                self._timer.cancel()
            self._append()
            batch, self._batch, self._timer, self._timer_at = self._batch, _Batch(), None, math.inf
            batch.inputs_read = self.inputs_read
            if not (self._stop_reason or batch.is_empty):
                await self._write(batch)
            batch.stored.set()
        self._writing = None

    async def _write(self, batch: _Batch) -> None:
        try:
            with self._database.waiting_out_outages():
                self._stop_reason = await self._database.write_on(self._keys, self._store, batch)
        except Exception as error:
            public_error(error)  # This logs the error. Another attempt resumes the run from what is stored.
            self._stop_reason = HandedOver()
        if self._stop_reason:
            self.cancel_scope.stop(self._stop_reason)
            return
        self._version += 1
        if batch.new_inputs:
            self.receive(batch.new_inputs, max(batch.new_inputs))
        for after in batch.after:
            await after()
        if batch.events:
            self._broker.publish(self.token.run_id, batch.events)

    def _store(self, db: Connection, batch: _Batch) -> GatewayError | None:
        run_id = self.token.run_id
        columns = batch.columns | ({"last_event": batch.events[-1].id} if batch.events else {})
        count = runs.change(db, self.token, self._version, batch.inputs_read, **columns)
        if count is None:
            row = runs.find(db, run_id)
            # The batch may be stored already, if only the reply to its commit was lost.
            attempt = batch.columns.get("attempt", self.token.attempt_no)
            return None if row and (row.attempt, row.version) == (attempt, self._version + 1) else reason_to_stop(row)
        batch.new_inputs = journal.inputs_after(db, run_id, batch.inputs_read) if count > batch.inputs_read else {}
        journal.add_events(db, run_id, batch.events)
        journal.put_steps(db, run_id, batch.steps)
        for change in batch.changes:
            change(db)
        # Spending comes last, because all of a caller's runs add to one row and wait for its lock.
        spending.add(db, self._owner, batch.charges)
        spending.add(db, self._owner, batch.estimates, as_calls=False)
        return None


def _as_logged(event: events.LogEvent) -> events.LogEvent:
    match event:
        case events.ToolStarted():
            return event.model_copy(update={"arguments": truncate(event.arguments, _CHARS_SHOWN)})
        case events.ToolFinished():
            return event.model_copy(update={"result": truncate(event.result, _CHARS_SHOWN)})
        case events.TurnFinished() if event.value is not None:
            return event.model_copy(update={"value": orjson.loads(as_json(event.value))})
    return event
