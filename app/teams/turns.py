"""Turns on threads: each waits for its thread, holds it while the upstream answers, and can be stopped from outside."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from app.errors import GatewayError, ShuttingDown, UpstreamError, public_error
from app.files import FileService
from app.heartbeat import Heartbeat
from app.monitoring import log_context
from app.settings import Limits
from app.store import threads, turns
from app.store.connection import Connection
from app.store.database import Database
from app.teams.store import RequestedTurn, TurnStore
from app.upstream.protocol import PreviousAttempt, Upstream, UpstreamOutcome
from app.workload import Cancelled, CancelScope, HandedOver, Workload, every
from muster import telemetry
from muster.run.turn import ProviderOutage, Turn
from muster.teams.notices import Outcome
from muster.teams.turns import Exchange, InvalidDispatch, TeamTurn, TurnResult, take_team_turn

T = TypeVar("T")

_POLL_SECONDS = 0.2
"""How often to check on a turn in another process, which has no way to wake this one."""
_CANCELLED = "The turn was cancelled on request."


class TurnRunner:
    """Tracks this process's turns. The table `turns` is the queue, so turns also wait for other processes' turns."""

    def __init__(
        self,
        limits: Limits,
        database: Database,
        workload: Workload,
        heartbeat: Heartbeat,
        store: TurnStore,
        upstream: Upstream,
        files: FileService,
    ) -> None:
        self.limits = limits
        self.database = database
        self.workload = workload
        self.store = store
        self.upstream = upstream
        self.files = files
        self.in_flight: dict[str, ThreadTurn] = {}
        self._heartbeat = heartbeat

    async def cancel(self, turn_id: str) -> None:
        """Stop a turn, in whichever process it runs."""
        if turn := self.in_flight.get(turn_id):
            turn.stop(Cancelled(_CANCELLED))
        else:
            await self.database.write_on((), turns.request_cancel, turn_id)

    async def wait_for(self, turn_id: str) -> None:
        """Return once that turn has ended or paused, or has left this process."""
        if turn := self.in_flight.get(turn_id):
            await turn.released.wait()
            return
        while await self.database.read(turns.is_in_flight, turn_id):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def check_ready(self) -> None:
        """Raise `Unavailable` unless a turn could be taken now."""
        if self.workload.draining:
            raise ShuttingDown
        await self.database.check_ready()
        await self.database.read(turns.is_in_flight, "")  # Check that the queue's table can be read too.

    def running(self) -> AbstractAsyncContextManager[None]:
        return every(self.limits.check_seconds, self._check)

    async def _check(self) -> None:
        """Stop local turns that were cancelled through another process, and fail the turns of dead processes."""
        heartbeat = self._heartbeat
        for turn_id in await self.database.read(turns.cancel_requests, heartbeat.id) if self.in_flight else ():
            if turn := self.in_flight.get(turn_id):
                turn.stop(Cancelled(_CANCELLED))
        lost = await self.database.read(turns.orphans, heartbeat.cutoff, heartbeat.id, set(self.in_flight))
        if lost and heartbeat.is_steady:
            for row in await self.database.write(self.store.fail_orphans, heartbeat.cutoff, set(self.in_flight)):
                self.upstream.threads.abandon(row.owner, row.thread_id)


class ThreadTurn(ABC):
    """A turn in flight in this process. It is the team's `LockedThread`, and the `TurnSink` of its upstream."""

    def __init__(self, runner: TurnRunner, requested: RequestedTurn, turn: Turn) -> None:
        self.runner = runner
        self.requested = requested
        self.turn = turn
        self.released = asyncio.Event()
        self.closing_frames: Sequence[bytes] = ()
        self._cancel_scope = CancelScope()
        self._earlier: PreviousAttempt | None = None
        self._exchange = Exchange(requested.id, requested.input.messages)
        runner.in_flight[requested.id] = self

    def stop(self, reason: GatewayError) -> None:
        """Fail the turn with `reason`, unless it has its answer already and is only storing it."""
        self._cancel_scope.stop(reason)

    def release(self) -> None:
        """Wake the turn's waiters. Its end must be stored by now, unless another process will store it."""
        if self.runner.in_flight.get(self.requested.id) is self:
            del self.runner.in_flight[self.requested.id]
        self.released.set()

    async def play(self) -> TurnResult:
        """Wait for the thread, and have the agent answer. Raises `GatewayError` or `ProviderOutage`."""
        requested = self.requested
        telemetry.describe({"gen_ai.conversation.id": requested.thread_id, "muster.turn.id": requested.id})
        with log_context.bound(turn=requested.id):
            try:
                async with self._cancel_scope.stoppable():
                    await self.acquire_thread()
                    # Take the slot after the thread, so that no turn holds a slot while it waits for a turn that needs
                    # one.
                    async with self.slot():
                        return await self._answer()
            except ProviderOutage:
                raise
            except InvalidDispatch as error:
                raise UpstreamError(str(error), phrase=error.phrase) from None
            except Exception as error:
                raise self._cancel_scope.reason or public_error(error) from None

    def last_frame(self, turn_result: TurnResult) -> dict[str, Any] | None:
        """Return the data of the frame that ends a team turn's stream, or None for a plain turn."""
        if not self.requested.for_team:
            return None
        (asked, notices), outcome = self.requested.for_team, turn_result.outcome
        status = (
            list(map(list, turn_result.dispatches))
            if asked.leads
            else notices.status(asked.agent, asked.message, outcome)
        )
        marks = {"stopped_on": outcome.stopped_on, "truncated": outcome.truncated, "question": outcome.question}
        return {"status": status} | {name: mark for name, mark in marks.items() if mark}

    async def send(self, exchange: Exchange) -> UpstreamOutcome:
        requested, earlier = self.requested, self._earlier
        self._exchange, self._earlier = exchange, None
        given = replace(
            requested.input,
            id=exchange.id,
            messages=exchange.messages,
            instruction=exchange.instruction,
            earlier=earlier,
        )
        outcome = await self.runner.upstream.run_turn(requested.caller, given, self)
        self.closing_frames = outcome.closing_frames
        if outcome.summarised and given.leading:
            await self.write(
                partial(threads.forget_briefing, thread_id=requested.thread_id)
            )  # Its next turn briefs it again.
        return outcome

    async def begin(self, run_id: str, metadata_frame: bytes) -> None:
        runner, requested, exchange = self.runner, self.requested, self._exchange
        try:
            await runner.database.write_on(
                requested.keys, runner.store.accept, requested, run_id, exchange.messages, exchange.notices
            )
        except HandedOver as successor_has_it:
            self.stop(successor_has_it)
            raise
        if exchange.notices:
            runner.upstream.threads.flush_soon(requested.caller, requested.thread_ids)

    @property
    def handed_over(self) -> bool:
        return isinstance(self._cancel_scope.reason, HandedOver)

    async def write(self, change: Callable[[Connection], T]) -> T:
        return await self.runner.database.write_on(self.requested.keys, change)

    def slot(self) -> AbstractAsyncContextManager[object]:
        """Return the concurrency slot that the turn holds while its agent answers."""
        return nullcontext()

    @abstractmethod
    async def for_leader(self, asked: TeamTurn) -> TeamTurn:
        """Add to a leader's turn what can be known only once it holds its thread."""

    @abstractmethod
    async def keep(self, outcome: Outcome) -> None: ...

    @abstractmethod
    def relay(self, frames: bytes) -> None: ...

    async def acquire_thread(self) -> bool:
        """Wait until the turn holds its thread, and return whether it had to wait."""
        runner = self.runner
        blocker, self._earlier = await self.write(partial(runner.store.enqueue, requested=self.requested))
        has_waited = bool(blocker)
        while blocker:
            await runner.wait_for(blocker)
            blocker = await self.write(partial(runner.store.advance, requested=self.requested))
        return has_waited

    async def _answer(self) -> TurnResult:
        limits = self.runner.limits
        self.turn.stopwatch.start()
        limit = asyncio.get_running_loop().call_later(limits.turn_seconds, self._time_out)
        try:
            if not self.requested.for_team:
                return TurnResult(await self.send(self._exchange))
            asked, notices = self.requested.for_team
            asked = await self.for_leader(asked) if asked.leads else asked
            return await take_team_turn(self, notices, asked, self.turn, limits.plan_tasks)
        finally:
            limit.cancel()

    def _time_out(self) -> None:
        ran = f"The turn ran for its whole limit of {self.runner.limits.turn_seconds:g} s."
        self.stop(UpstreamError(f"{ran} Ask for less, or raise limits.turn_seconds.", phrase="timeout"))
