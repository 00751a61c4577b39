"""`RunContext`: how strategies and agents reach the world, so that all they do is recorded and can be replayed."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, cast

from muster import telemetry
from muster.exceptions import AgentError, BudgetExceeded, DSMAError, RunTimeout, error_in
from muster.files.store import FileStore, MemoryFiles
from muster.messages import Reply
from muster.observability import Span
from muster.run import events
from muster.run.budget import NO_RESERVE, TIMEOUT, BudgetManager, BudgetReserve, over_budget, with_timeout, within
from muster.run.events import CANCELLED, NESTED, OUT_OF_TIME, REFUSED, UPSTREAM_ERROR, TurnFailed, TurnFinished
from muster.run.journal import Journal, MemoryJournal, Outage, Step
from muster.run.state import TurnState
from muster.run.turn import Answer, ProviderOutage, Turn, TurnSpec
from muster.run.views import ClientTool, Decided, Pending, TurnUsage
from muster.security import error_text
from muster.tools.toolbox import InputNeeded
from muster.usage import Usage

S = TypeVar("S", bound=Step)

_MAX_WAIT_IN_MEMORY = 5
"""The longest wait, in seconds, that a run spends in memory when all its turns wait. A longer one suspends it."""
_QUIET_LOOP_PASSES = 12
"""Passes of the event loop in which no turn may begin or end before a run counts as idle."""


class TurnHandler(Protocol):
    """Executes a turn for a `RunContext`, either with an agent alone or on the agent's thread."""

    def estimate(self, turn: Turn) -> Usage:
        """Return what the turn may cost, on the high side."""

    async def answer(self, turn: Turn) -> Answer:
        """Produce the turn's answer.

        After `ProviderOutage` or `InputNeeded` it is called again, and replays the steps taken so far.
        """

    async def settle(self, turn: Turn) -> None:
        """Store what the turn leaves when it ends or pauses.

        Writes before the first `await` are stored together with the event that ends or pauses it.
        """


@dataclass(frozen=True, slots=True)
class Response:
    """How a turn has ended, as its strategy sees it."""

    turn: TurnState
    value: Any
    """What the agent returned, or `{"error": ...}`."""
    stop: BudgetExceeded | None = None
    """The limit that refused or ended the turn. It stops the run too."""

    @classmethod
    def replayed(cls, turn: TurnState, spec: TurnSpec) -> "Response":
        """Rebuild the response of a turn that ended in an earlier attempt."""
        if isinstance(end := turn.end, TurnFailed):
            limit = end.limit or (RunTimeout.limit if end.error == OUT_OF_TIME else None)
            stops = end.error in (REFUSED, OUT_OF_TIME) and spec.reserve == NO_RESERVE and not turn.start.reused
            return cls(turn, {"error": end.detail}, over_budget(limit, end.detail) if stops else None)
        assert end
        return cls(turn, end.text if end.value is None else end.value)

    @property
    def agent(self) -> str:
        return self.turn.start.agent

    @property
    def heard(self) -> int:
        """How many steering messages the agent had seen when it answered."""
        return self.turn.end.heard if isinstance(self.turn.end, TurnFinished) else 0

    @property
    def error(self) -> str | None:
        return error_in(self.value)


@dataclass(eq=False)
class RunContext:
    """One attempt at a run: it takes turns within the budget, and records them in the journal.

    If the journal holds an earlier attempt, the finished turns and steps are replayed and not executed again.
    """

    id: str
    journal: Journal = field(default_factory=MemoryJournal)
    caller: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    budget: BudgetManager = field(default_factory=BudgetManager)
    max_seconds: float | None = None
    deadline: float | None = None
    """The time at which `max_seconds` runs out, as a value of `time.monotonic()`."""
    timeout: float | None = None
    """Seconds for each turn. Waiting for a slot, for the budget or for a provider is no part of it."""
    chars_left: float = math.inf
    slots: AbstractAsyncContextManager[object] = field(default_factory=nullcontext)
    """Limits how many of this run's turns execute at once."""
    shared_slot: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    """Returns a slot that each turn also holds, from a pool shared with other runs."""
    streams: bool = False
    """Whether somebody follows the run, so that every model should stream."""
    replaces_text: bool = True
    """Whether the run's readers discard a turn's text when that turn starts again."""
    cache: bool | None = None
    """Whether agents use their cache. None leaves that to each agent."""
    cache_scope: str = ""
    """Runs share cached replies only within one scope."""
    provider_wait: float = 0
    """Seconds that a model call may wait out a provider's outage, once the run has finished some work."""
    is_stopping: Callable[[], bool] = lambda: False
    """While this is true no turn begins, and the run is suspended once those in flight have ended."""
    on_turn_end: Callable[[Turn, str, object], None] | None = None
    """Called with the turn, its outcome, and its answer or error, when a turn ends or is cancelled."""
    spans: list[Span] = field(default_factory=list)
    files: FileStore = field(default_factory=MemoryFiles)
    waits_for: Collection[str] = ()
    """The kinds of pending entry that somebody will decide: `tool`, `question`, both or neither."""
    decide: Callable[[Pending], Awaitable[Decided]] | None = None
    """Decides pending entries in this process. Without it, decisions arrive through the journal."""
    client_tools: Sequence[ClientTool] = ()
    shows_answer: bool = False
    """Whether the user reads the leader's text as it is written."""
    will_be_resumed: Callable[[], bool] = lambda: False
    """Returns whether another attempt will resume the turns of this one after it is cancelled."""
    parent: Turn | None = None
    """The turn of the teammate whose team works in this context."""

    _key_counts: Counter[str] = field(default_factory=Counter)
    _active: int = 0
    _progress: int = 0
    """Counts the turns that have been asked for, and those that have ended."""
    _waits: list[float] = field(default_factory=list)
    _listeners: list[asyncio.Future[None]] = field(default_factory=list)
    _deciding: asyncio.Lock = field(default_factory=asyncio.Lock)

    def emit(self, event: events.Event) -> None:
        self.journal.emit(event)

    async def step(
        self, scope: str, name: str, work: Callable[[], Awaitable[S]], keep: Callable[[S], bool] = lambda result: True
    ) -> S:
        """Return a step's recorded result. If there is none, run `work`, and record the result if `keep` accepts it."""
        if name in self.journal.steps[scope]:
            return cast(S, self.journal.steps[scope][name])
        if keep(result := await work()):
            self.journal.put(scope, name, result)
        return result

    async def pause(self, request: events.PlanProposed) -> events.PlanDecided:
        """Propose a plan, and return the decision on it. A durable run is suspended here until a person decides."""
        state = self.journal.state
        if request.round not in state.plans:
            self.emit(request)
        if not request.waiting:
            return events.PlanDecided(round=request.round, decision="approve", dispatches=request.dispatches)
        if request.round not in state.decisions:
            await self._idle(math.inf)
        return state.decisions[request.round]

    async def wait_for_input(self, turn: Turn, ids: Collection[str], *, in_memory: bool = False) -> None:
        """Wait until one of these requests is decided, or a steering message makes a pending tool call outdated."""
        state = self.journal.state
        while ids and len(waiting := [each for each in state.open_requests if each.id in ids]) == len(ids):
            if turn.is_outdated and any(each.kind == "tool" for each in waiting):
                return
            if self.decide:
                async with self._deciding:  # A person is asked one thing at a time.
                    self.emit(events.InputReceived(**vars(await self.decide(Pending(**vars(waiting[0]))))))
                return
            self._listeners.append(woken := asyncio.get_running_loop().create_future())
            try:
                await (woken if in_memory else self._idle(math.inf, woken))
            finally:
                self._listeners.remove(woken)

    def notify(self) -> None:
        """Wake the turns that wait for input, after the journal has received a decision or a message."""
        for woken in self._listeners:
            if not woken.done():
                woken.set_result(None)

    def next_key(self, spec: TurnSpec) -> str:
        """Return the key that a turn would get if it were taken now. A repeated key gets a suffix such as `#2`."""
        earlier, key = self._key_counts[spec.key], f"{self.parent.key}{NESTED}{spec.key}" if self.parent else spec.key
        return f"{key}#{earlier + 1}" if earlier else key

    async def take_turn(self, spec: TurnSpec, handler: TurnHandler) -> Response:
        """Execute a turn, or replay it if it has already ended, and return its response.

        A failure of the agent is returned, not raised. Cancelling this call stops the turn.
        """
        key = self.next_key(spec)
        self._key_counts[spec.key] += 1
        self._progress += 1
        earlier = self.journal.state.find(key)
        if earlier and earlier.end:
            return Response.replayed(earlier, spec)

        turn = Turn(self, spec, key, earlier)
        self._active += 1
        try:
            response = await self._execute_turn(turn, handler)
            await handler.settle(turn)
            await self.journal.flush()
            return response
        except asyncio.CancelledError:
            self._abandon(turn)
            raise
        finally:
            self._active -= 1
            self._progress += 1
            self._suspend_soon_if_idle()

    def seconds_left(self, reserve: BudgetReserve = NO_RESERVE) -> float:
        return math.inf if self.deadline is None else self.deadline - time.monotonic() - reserve.seconds

    @property
    def has_finished_work(self) -> bool:
        """Whether some work is finished, which failing the run would waste."""
        replies = (isinstance(step, Reply) for steps in self.journal.steps.values() for step in steps.values())
        return any(isinstance(turn.end, TurnFinished) for turn in self.journal.state.turns.values()) or any(replies)

    async def _execute_turn(self, turn: Turn, handler: TurnHandler) -> Response:
        """Take a slot and a claim on the budget, execute the turn, and record how it ended."""
        reserve = turn.spec.reserve
        await self._wait_for_successor()
        try:
            async with (
                nullcontext() if reserve is None or self.deadline is None else within(self.seconds_left(reserve)),
                self.slots,
            ):
                self._check_size()
                # A turn that an earlier attempt began is not refused: it was admitted then, and may hold a thread that
                # other turns wait for.
                turn.claim = await self.budget.claim(lambda: handler.estimate(turn), None if turn.id else reserve)
                try:
                    answer = await self._answer_or_error(turn, handler)
                finally:
                    self.budget.settle_claim(turn.claim, turn.usage)
            if isinstance(answer, Answer):
                self.chars_left -= len(str(answer.value))
                self._check_size()
        except BudgetExceeded as stop:
            answer = stop
        return self._end(turn, answer)

    async def _answer_or_error(self, turn: Turn, handler: TurnHandler) -> Answer | Exception:
        """Call the handler until it answers or fails, waiting in between for the provider or for a person."""
        while True:
            if (outage := turn.outage) and outage.retry_at > time.time():
                await self._idle(outage.retry_at)
                await self._wait_for_successor()
            try:
                if awaited := turn.awaited:
                    turn.claim = self.budget.set_aside(turn.claim)
                    await self.wait_for_input(turn, awaited)
                    await self._wait_for_successor()
                async with self.shared_slot():
                    turn.begin()
                    with telemetry.turn_span(turn.spec.agent, {}) as span:
                        answer = await with_timeout(lambda: handler.answer(turn), self.timeout)
                        if error_in(answer.value):
                            telemetry.note_failure(span, AgentError.__name__)
                return answer
            except BudgetExceeded:
                raise
            except InputNeeded as needed:
                turn.pause(needed.ids)
            except Exception as error:
                if not (isinstance(error, ProviderOutage) and self.can_wait(turn, error.outage)):
                    return error
                turn.wait(error.outage)
            await handler.settle(turn)

    def can_wait(self, turn: Turn, outage: Outage) -> bool:
        """Return whether the deadline, the budget and `provider_wait` all let the turn wait out this outage."""
        reserve = turn.spec.reserve or NO_RESERVE
        in_time = outage.retry_at - time.time() < self.seconds_left(reserve)
        in_budget = in_time and not self.budget.limit_reached(reserve, turn.usage)
        return in_budget and outage.retry_at - outage.since <= self.provider_wait

    def _end(self, turn: Turn, outcome: Answer | Exception) -> Response:
        if not turn.attempts:
            turn.begin(refused=not turn.id)
        turn.withdraw()
        self._end_turns_within(turn)
        event_fields: dict[str, Any] = turn.state.ids | {"usage": TurnUsage.of(turn.usage)}
        stop = outcome if isinstance(outcome, BudgetExceeded) else None
        end: events.TurnEnd
        if isinstance(outcome, Exception):
            error, detail = _failure(outcome, turn)
            end = TurnFailed(
                **event_fields, error=error, detail=detail, text=turn.state.text, limit=stop and stop.limit
            )
            value: Any = {"error": end.summary}
        elif detail := error_in(value := outcome.value) or "":
            end = TurnFailed(
                **event_fields,
                error=TIMEOUT if detail == TIMEOUT else UPSTREAM_ERROR,
                detail=detail,
                text=turn.state.text,
            )
        else:
            event_fields |= {name: getattr(outcome, name) for name in ("truncated", "cached", "question", "dispatches")}
            event_fields |= {
                "warnings": tuple(dict.fromkeys(turn.warnings)),
                "heard": turn.heard,
                "artifacts": turn.presented,
            }
            end = TurnFinished(
                **event_fields, text=str(value), value=None if isinstance(value, str) else value, limit=turn.limit
            )
        self.emit(end)
        self._report(turn, "failed" if detail else "succeeded", detail or value)
        stops_run = turn.spec.reserve == NO_RESERVE or self.chars_left < 0
        return Response(turn.state, value, stop if stops_run else None)

    def _end_turns_within(self, outer: Turn) -> None:
        """Cancel the open turns inside `outer`. A teammate that is a team may fail before they end."""
        state = self.journal.state
        for inner in (each for each in state.open_turns if each.start.key.startswith(f"{outer.key}{NESTED}")):
            turn = Turn(self, TurnSpec(inner.start.agent, ""), inner.start.key, inner)
            turn.withdraw()
            event_fields = {"text": inner.text, "usage": TurnUsage.of(turn.usage)}
            self.emit(TurnFailed(**inner.ids | event_fields, error=CANCELLED, detail="Its team's turn ended first."))

    def _abandon(self, turn: Turn) -> None:
        """Handle a cancelled turn. In a durable run it stays open, for whoever stopped the attempt to end or resume."""
        if turn.attempts and not turn.state.end:
            if not self.journal.durable:
                event_fields = {"text": turn.state.text, "usage": TurnUsage.of(turn.usage)}
                self.emit(TurnFailed(**turn.state.ids | event_fields, error=CANCELLED, detail=CANCELLED))
            self._report(turn, CANCELLED, CANCELLED)

    def _report(self, turn: Turn, outcome: str, result: object) -> None:
        if not turn.state.start.refused:
            self.spans.append(turn.state.span())
            if self.on_turn_end:
                self.on_turn_end(turn, outcome, result)

    def _check_size(self) -> None:
        if self.chars_left < 0:
            raise over_budget(
                "run_chars", "The run's replies are too long in all. Ask for less, or raise limits.run_chars."
            )

    async def _wait_for_successor(self) -> None:
        """If the process is stopping, block until this attempt is suspended, so that another begins the turn."""
        if self.is_stopping():
            await self._idle(time.time(), asyncio.Future())

    async def _idle(self, until: float, end: asyncio.Future[None] | None = None) -> None:
        """Wait for `end` if it is given, or else until the time `until`.

        Once all turns are waiting, the run may be suspended until the earliest of their times.
        """
        self._waits.append(until)
        try:
            if self._active:
                self._suspend_soon_if_idle()
            else:
                self._suspend_if_idle()
            await (end or (asyncio.sleep(until - time.time()) if until < math.inf else asyncio.Future()))
        finally:
            self._waits.remove(until)

    def _suspend_soon_if_idle(self) -> None:
        if self._waits:  # Not at once: the strategy may be about to begin another turn.
            asyncio.get_running_loop().call_later(0.05, self._suspend_once_quiet, self._progress, _QUIET_LOOP_PASSES)

    def _suspend_once_quiet(self, progress: int, passes: int) -> None:
        """Suspend an idle run after `passes` passes of the event loop in which no turn began or ended.

        A timer alone is not enough: on a busy loop, a strategy may take longer than that between two turns.
        """
        if passes or progress != self._progress:
            left = passes - 1 if progress == self._progress else _QUIET_LOOP_PASSES
            asyncio.get_running_loop().call_soon(self._suspend_once_quiet, self._progress, left)
        else:
            self._suspend_if_idle()

    def _suspend_if_idle(self) -> None:
        is_idle = self._waits and len(self._waits) >= self._active and not any(each.done() for each in self._listeners)
        if is_idle and (self.is_stopping() or min(self._waits) - time.time() > _MAX_WAIT_IN_MEMORY):
            self.journal.suspend(min(self._waits))


def _failure(error: Exception, turn: Turn) -> tuple[str, str]:
    """Return the `error` and the `detail` of a turn that has raised this."""
    if not isinstance(error, BudgetExceeded):
        phrase = getattr(error, "phrase", None)
        return (phrase, str(error)) if isinstance(error, DSMAError) and phrase else (UPSTREAM_ERROR, error_text(error))
    if turn.spec.reserve == NO_RESERVE or turn.run.chars_left < 0:
        return OUT_OF_TIME if isinstance(error, RunTimeout) else REFUSED, str(error)
    # The run continues on its reserve, and the leader reads this message.
    if isinstance(error, RunTimeout) and not turn.state.start.refused:
        return TIMEOUT, "The run's time ran out before this task was done."
    return REFUSED, "The run's budget has no room for this task."
