"""Executes runs in this process, replaying their finished steps, and notices runs whose process is lost."""

import asyncio
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any

from app.auth.caller import Caller
from app.errors import GatewayError, Unavailable, public_error
from app.heartbeat import Heartbeat
from app.monitoring import log_context, metrics
from app.runs import legacy, records
from app.runs.broker import EventBroker
from app.runs.builder import RunBuilder
from app.runs.journal import SqlJournal, Suspended, reason_to_stop
from app.runs.queue import DbosQueue, LocalQueue, RunQueue
from app.runs.records import RunEnd
from app.runs.webhooks import Webhooks
from app.store import journal as stored
from app.store import processes, runs, turns
from app.store.connection import Connection, Row
from app.store.encryption import SecretCipher
from app.store.journal import inputs_after
from app.store.runs import FencingToken, RunSegment
from app.workload import Cancelled, HandedOver, Interrupted, every
from muster import telemetry
from muster.exceptions import BudgetExceeded, ConfigError
from muster.history import HistoryWriter
from muster.run.events import REFUSED, Input
from muster.run.views import Conclusion, Status
from muster.strategies.execution import run_to_completion

logger = logging.getLogger(__name__)

_MOST_INTERRUPTIONS = 25
"""How often a run may be interrupted, so that a run which crashes its process does not do so for ever."""
_SWEEP_SECONDS = 30
_FLUSH_SECONDS = 1
_HANDOVER_SECONDS = 0.3
"""The delay on a run that this process hands over, so that the run does not come straight back."""
_OTHER_KEY = "The run's login was stored under another encryption key. Start it again."


class RunWorker:
    """Executes runs. A server is `durable`, and shares runs through DBOS. A command executes only its own."""

    def __init__(
        self,
        run_builder: RunBuilder,
        heartbeat: Heartbeat,
        cipher: SecretCipher,
        history: HistoryWriter,
        webhooks: Webhooks,
        *,
        durable: bool,
    ) -> None:
        runner = run_builder.router.runner
        self._limits, self._database, self._workload = runner.limits, runner.database, runner.workload
        self._threads, self._capacity = runner.upstream.threads, run_builder.router.capacity
        self._run_builder, self._finalizer = run_builder, run_builder.finalizer
        self._heartbeat, self._cipher, self._history = heartbeat, cipher, history
        self.broker = EventBroker(self._database)
        self.durable = durable
        self.queue: RunQueue = (
            DbosQueue(self._execute, webhooks, self._database, self._limits, heartbeat.id)
            if durable
            else LocalQueue(self._execute, self._database, self._workload)
        )
        self._journals: dict[str, SqlJournal] = {}
        self._executing: dict[str, asyncio.Event] = {}
        """An event for each run that is being claimed or executed here. It is set when the attempt is over."""
        self._segments: dict[tuple[str, int], str] = {}
        """The caller of each segment that this process has started or is about to start, by run id and number."""
        self._segments_by_caller = Counter[str]()

    @property
    def process(self) -> str:
        return self._heartbeat.id

    def columns_for(self, owner: Caller) -> dict[str, Any]:
        """Return the column values that a run's attempts need, for when this process queues the run."""
        token = owner.upstream_token and self._cipher.encrypt(owner.upstream_token)
        return {"durable": self.durable, "process": self.process, "upstream_token": token}

    def has_free_slot(self, owner: str) -> bool:
        """Return whether a run of this caller could start in this process now, without being queued."""
        return self._segments_by_caller[owner] < self._limits.runs_per_caller and not self._workload.draining

    def schedule(self, segment: RunSegment, due_at: float | None = None, *, is_behind: bool = False) -> None:
        """Start a stored run here if its caller has a free slot, or else queue it. A sweep repairs a failure."""
        if is_behind and self.durable:
            return  # The end of the run ahead of it schedules it.
        delay = max((due_at or 0) - time.time(), 0)
        if starts_here := not (delay or is_behind) and self.has_free_slot(segment.owner):
            self._take_slot(segment)

        async def submit() -> None:
            try:
                await (self.queue.start(segment) if starts_here else self.queue.enqueue(segment, delay))
            except Exception as error:
                if segment.run_id not in self._executing:
                    self._release_slot(segment)
                logger.error("Run %s has no workflow yet: %s", segment.run_id, " ".join(str(error).split()))

        # Use a fresh context, because DBOS reads from the context whether it is called inside a workflow.
        task: asyncio.Task[object] = self._workload.spawn(submit(), lambda: task.cancel(), Context())

    async def flush(self, run_id: str) -> None:
        """Store the buffered writes of the run's attempt in this process, unless the database is unavailable."""
        if journal := self._journals.get(run_id):
            with suppress(GatewayError, TimeoutError):
                await asyncio.wait_for(journal.drain(), _FLUSH_SECONDS)

    async def forward_inputs(self, run_id: str) -> None:
        """Pass waiting decisions and messages to the run's attempt, if it is in this process."""
        if journal := self._journals.get(run_id):
            with suppress(GatewayError):  # Its next write finds them too.
                if new_inputs := await self._database.read(inputs_after, run_id, journal.inputs_read):
                    journal.receive(new_inputs, max(new_inputs))

    async def after_end(self, end: RunEnd, caller: Caller | None = None) -> None:
        """Act on a run's stored end: record metrics and history, start the next runs, and deliver its messages."""
        run = end.finished
        metrics.run_ended(run.run_id, run.strategy, run.status)
        for row in end.next_runs if self.durable else ():
            self.schedule(RunSegment.of(row))
        if end.state.started.webhook:
            await self._deliver_soon(run.run_id)
        if run.thread_ids and run.status is not Status.SUCCEEDED:
            self._threads.flush_soon(caller or Caller.of(end.owner), run.thread_ids.values())
            for turn in end.cut_short:
                self._threads.abandon(end.owner, run.thread_ids[turn.start.agent])
        if run.final is not None:
            seconds = round((run.at - run.created_at).total_seconds(), 3)
            meta = {"status": "ok", "elapsed_seconds": seconds, "run_id": run.run_id}
            result = {
                "strategy": run.strategy,
                "prompt": run.message,
                "final": run.final,
                "rounds": run.turns,
                "meta": meta,
            }
            await self._history.add(result, None, owner=end.owner)

    async def after_external_end(self, end: RunEnd, caller: Caller | None = None) -> None:
        """Stop a run's local attempt and call `after_end`, for an end that was stored from outside the attempt.

        An attempt in another process finds out at its next write or periodic check.
        """
        if journal := self._journals.get(end.finished.run_id):
            journal.cancel_scope.stop(reason_to_stop(None))
        await self.after_end(end, caller)
        self.broker.publish(end.finished.run_id)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the periodic checks and sweeps during the block. Close the workload before leaving it."""
        closing = asyncio.create_task(self._close_broker())
        try:
            async with every(self._limits.check_seconds, self._check), every(_SWEEP_SECONDS, self.queue.sweep):
                yield
        finally:
            closing.cancel()
            await self.queue.close()

    async def _deliver_soon(self, run_id: str) -> None:
        """Queue a run's events for its webhook, without waiting. Should that fail, a sweep does it."""

        async def submit() -> None:
            try:
                await self.queue.deliver(run_id)
            except Exception as error:
                logger.error("An event of run %s is not queued yet: %s", run_id, " ".join(str(error).split()))

        task: asyncio.Task[object] = self._workload.spawn(submit(), lambda: task.cancel(), Context())

    async def _close_broker(self) -> None:
        """End the event streams at shutdown. The server waits for them, and a handed-over run's would never end."""
        await self._workload.drained()
        self.broker.close()

    # One attempt.

    def _take_slot(self, segment: RunSegment) -> None:
        if (segment.run_id, segment.number) not in self._segments:
            self._segments[segment.run_id, segment.number] = segment.owner
            self._segments_by_caller[segment.owner] += 1
            self._capacity.take(segment.owner)

    def _release_slot(self, segment: RunSegment) -> None:
        if self._segments.pop((segment.run_id, segment.number), None):
            self._segments_by_caller -= Counter([segment.owner])
            self._capacity.release(segment.owner)

    async def _execute(self, segment: RunSegment) -> bool:
        """Make one attempt at a segment. Return False if the attempt failed and the segment must be recovered."""
        self._take_slot(segment)
        try:
            with self._workload.holding(partial(self._hand_over, segment.run_id)), self._database.waiting_out_outages():
                # DBOS limits only the segments that it takes from the queue, and not those that start at once.
                async with self._capacity.run_slot(segment.owner), self._write_exclusively(segment):
                    if claimed := await self._database.write_on([segment.run_id], self._claim, segment):
                        await self._attempt(segment, *claimed)
            return True
        except Exception as error:
            public_error(error)  # This logs the error.
            return False
        finally:
            self._release_slot(segment)

    @asynccontextmanager
    async def _write_exclusively(self, segment: RunSegment) -> AsyncIterator[None]:
        """Wait until any earlier attempt at the run has ended in this process, and keep later ones out."""
        while earlier := self._executing.get(segment.run_id):
            await earlier.wait()
        self._executing[segment.run_id] = asyncio.Event()
        try:
            yield
        finally:
            self._executing.pop(segment.run_id).set()

    def _claim(
        self, db: Connection, segment: RunSegment
    ) -> tuple[Row, SqlJournal, legacy.UnloggedEvents, dict[int, Input]] | None:
        """Begin a new attempt and load its journal. Return None if the segment is no longer there to be claimed."""
        if not (row := runs.claim(db, segment.run_id, segment.number, self.process)):
            return None
        state, is_fresh = records.read_state(db, row), row.attempt == 1
        if not is_fresh:
            turns.reassign(db, FencingToken(row.id, row.attempt))
        steps = defaultdict(dict) if is_fresh and not state.started.retry_of else stored.steps(db, row.id)
        new_inputs = inputs_after(db, row.id) if row.inputs else {}
        return (
            row,
            SqlJournal(self._database, self.broker, row, state, steps),
            legacy.unlogged_events(db, state),
            new_inputs,
        )

    async def _attempt(
        self,
        segment: RunSegment,
        row: Row,
        journal: SqlJournal,
        unlogged: legacy.UnloggedEvents,
        new_inputs: dict[int, Input],
    ) -> None:
        """Execute a claimed run, and store what follows: its end, its wait for a person, or its next segment."""
        started = journal.state.started
        log_context.begin(run=row.id, caller=row.owner)
        self._journals[row.id], journal.on_outbox = journal, partial(self._deliver_soon, row.id)
        for end in unlogged.ends:
            journal.emit(end)
        for key, problem in unlogged.corrections.items():
            journal.put(key, "correction", problem)
        journal.receive(new_inputs, row.inputs)
        try:
            with (
                self.broker.publishing_locally(row.id),
                telemetry.continuing(started.trace),
                telemetry.run_span(started.strategy, row.id) as span,
            ):
                caller, outcome = await self._outcome(row, journal)
                journal.close()
                if isinstance(outcome, Conclusion):
                    self._conclude(caller, journal, outcome)
                    if outcome.error:
                        telemetry.note_failure(span, outcome.error)
                elif isinstance(outcome, Suspended) and outcome.until == math.inf:
                    self._wait_for_decision(segment, journal)
                elif not isinstance(outcome, Cancelled):
                    self._requeue(segment, row, journal, outcome)
                try:
                    await journal.drain()
                except (HandedOver, Cancelled):
                    await self._requeue_if_ours(segment, journal.token)
        finally:
            del self._journals[row.id]

    async def _outcome(self, row: Row, journal: SqlJournal) -> tuple[Caller, Conclusion | GatewayError]:
        """Execute the strategy. Return the run's owner, and its conclusion or the reason that the attempt stopped."""
        try:
            caller = Caller.of(row.owner, row.upstream_token and self._cipher.decrypt(row.upstream_token))
        except ConfigError:
            return Caller.of(row.owner), _failure(GatewayError(_OTHER_KEY))
        # `leg` is the segment's number.
        # Every earlier segment used two attempt numbers without any interruption: one to begin and one to end.
        if row.attempt - 2 * (row.leg - 1) > _MOST_INTERRUPTIONS:
            return caller, _failure(Interrupted("The run was interrupted too often."))
        try:
            async with journal.cancel_scope.stoppable():
                strategy, run = await self._run_builder.load(caller, row, journal)
                verdict = await run_to_completion(strategy, run)
        except BudgetExceeded as stop:
            return caller, Conclusion(status=Status.FAILED, stop_reason="budget", error=REFUSED, detail=str(stop))
        except Exception as error:
            reason = journal.cancel_scope.reason or public_error(error)
            return caller, reason if isinstance(reason, Cancelled | Unavailable) else _failure(reason)

        failed = [] if run.threads else [f"A call of {each.agent} failed." for each in run.responses if each.error]
        fields: dict[str, Any] = {"stop_reason": verdict.stop_reason, "warnings": [*run.all_warnings(), *failed]}
        if verdict.failure:
            return caller, Conclusion(**fields, status=Status.FAILED, error=verdict.error, detail=verdict.failure)
        fields |= {"stop_reason": verdict.stop_reason or "answered", "winner": verdict.winner}
        return caller, Conclusion(**fields, status=Status.SUCCEEDED, final=verdict.final, output=verdict.output)

    def _conclude(self, caller: Caller, journal: SqlJournal, conclusion: Conclusion) -> None:
        state, cut_short = journal.state, [turn for turn in journal.state.own_turns if not turn.end]
        failures, in_flight = records.failures_of(state, journal.steps, conclusion)
        for usage in in_flight:
            journal.charge(usage, interrupted=True)
        for failure in failures:
            journal.emit(failure)
        end = RunEnd(caller.id, state, journal.steps, records.finished_event(state, conclusion), cut_short)
        journal.emit(end.finished)
        journal.write_with(
            partial(self._finalizer.store_end, end=end), partial(self.after_end, end, caller), **end.columns
        )

    def _wait_for_decision(self, segment: RunSegment, journal: SqlJournal) -> None:
        """Give up the run's place on its threads, and store its plan and its status together."""
        next_runs: list[Row] = []

        def unblock(db: Connection) -> None:
            next_runs[:] = runs.unblock_next(db, segment.run_id, self._finalizer.scheduler)

        async def start_next() -> None:
            self._release_slot(segment)
            for row in next_runs if self.durable else ():
                self.schedule(RunSegment.of(row))

        journal.emit_request()
        # The time spent waiting for a plan's approval is known from the events. Any other wait is timed from now.
        since = time.time() if journal.state.open_requests else None
        journal.write_with(unblock, start_next, status=Status.WAITING, upstream_token=None, due_at=since)

    def _requeue(self, segment: RunSegment, row: Row, journal: SqlJournal, reason: GatewayError) -> None:
        """Store the attempt's remaining writes, and queue the run's next segment for when it is due."""
        is_orderly = isinstance(reason, Suspended) or self._workload.draining
        due_at = max(reason.until if isinstance(reason, Suspended) else 0, time.time() + _HANDOVER_SECONDS)

        async def schedule() -> None:
            self.schedule(segment._replace(number=segment.number + 1), due_at)

        journal.write_with(
            after=schedule, leg=segment.number + 1, attempt=row.attempt + (1 if is_orderly else 2), due_at=due_at
        )

    async def _requeue_if_ours(self, segment: RunSegment, token: FencingToken) -> None:
        """Queue the next segment after the journal has failed, unless another attempt already owns the run."""

        def requeue(db: Connection) -> bool:
            if is_ours := runs.is_held(db, token):
                runs.set_columns(db, segment.run_id, leg=segment.number + 1, attempt=token.attempt_no + 2)
            return is_ours

        if await self._database.write_on([segment.run_id], requeue):
            self.schedule(segment._replace(number=segment.number + 1), time.time() + _HANDOVER_SECONDS)

    def _hand_over(self, run_id: str) -> None:
        self._database.stop_waiting_out_outages()
        if journal := self._journals.get(run_id):
            journal.cancel_scope.stop(HandedOver())

    # The periodic check.

    async def _check(self) -> None:
        """Stop attempts that were superseded, pass on new inputs, and take over the runs of lost processes."""
        if tokens := [journal.token for journal in self._journals.values()]:
            rows = await self._database.read(runs.attempts, [token.run_id for token in tokens])
            for token in tokens:
                row, journal = rows.get(token.run_id), self._journals.get(token.run_id)
                if journal and journal.token == token and (row is None or row.attempt != token.attempt_no):
                    journal.cancel_scope.stop(reason_to_stop(row))
                elif journal and row and row.inputs > journal.inputs_read:
                    await self.forward_inputs(token.run_id)
        if self._workload.draining:
            return

        since = self._heartbeat.cutoff
        lost, orphans, any_durable = await self._database.read(
            lambda db: (processes.lost(db, since), runs.orphans(db, since), runs.any_durable(db))
        )
        if self.durable and any_durable:
            await self.queue.open()  # Launch DBOS, so that this process takes its share of the queue.
        if not self._heartbeat.is_steady:
            return
        if any(self.durable or not row.durable for row in orphans):
            adopted, failed = await self._database.write(self._take_orphans, since)
            for end in failed:
                await self.after_external_end(end)
        else:
            adopted = []
        for row in adopted:
            logger.info("Taking over run %s", row.id)
        if (lost or adopted) and (self.durable or not any_durable):
            await self.queue.recover(lost, adopted)
            await self._database.write_on((), processes.forget, lost, since)

    def _take_orphans(self, db: Connection, since: float) -> tuple[list[Row], list[RunEnd]]:
        """Adopt each durable run whose process is lost, and fail each run whose command has stopped."""
        adopted, failed = [], []
        for row in runs.orphans(db, since):
            if not row.durable:
                failed.append(
                    self._finalizer.conclude(db, row, _failure(Interrupted("The command that ran it has stopped.")))
                )
            elif self.durable:
                runs.set_columns(db, row.id, process=self.process)
                adopted.append(row)
        return adopted, failed


def _failure(error: GatewayError) -> Conclusion:
    return Conclusion(status=Status.FAILED, error=error.phrase, detail=str(error))
