"""Makes a run's agent calls. All that depends on the clock, the budget or the outside world happens here."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from muster import telemetry
from muster.agents.agent import Agent
from muster.agents.backend import Answer, ChatMessages, Turn, error_in
from muster.exceptions import AgentError, BudgetExceeded, RunTimeout
from muster.models.messages import Listener, Message, Reply
from muster.models.usage import Usage
from muster.observability import Span
from muster.runtime.budget import BudgetManager
from muster.runtime.events import RunEvent, ToolFinished, ToolStarted, TurnDelta, TurnFailed, TurnFinished, TurnStarted
from muster.runtime.stopwatch import Stopwatch
from muster.runtime.timing import TIMEOUT, outcome_of, within

CANCELLED = "cancelled"
_SPAN_ERROR_CHARS = 1000


@dataclass(frozen=True, slots=True)
class Response:
    """How one call ended."""

    agent: str
    value: Any
    """What the agent returned, or `{"error": ...}`."""
    duration_ms: float = 0
    stop: BudgetExceeded | None = None
    """The limit that refused or ended the call. It stops the run too."""
    truncated: bool = False
    usage: Usage = field(default_factory=Usage)
    cached: bool = False

    @property
    def error(self) -> str | None:
        return error_in(self.value)


class Call(NamedTuple):
    """One that has been asked for, and not yet made."""

    number: int
    """From 1, in the order in which the run asked."""
    agent: str
    message: object
    make: Callable[[], Awaitable[Response]]


class Report(NamedTuple):
    """Of a call that was begun and has ended."""

    number: int
    message: object
    response: Response
    watch: Stopwatch
    bills: list[Usage]


@dataclass(slots=True)
class Spending:
    """Of one agent in one run."""

    usage: Usage = field(default_factory=Usage)
    cache_hits: int = 0


@dataclass
class Calls:
    slots: asyncio.Semaphore
    timeout: float | None = None
    """For each call. Waiting for a slot, or for the budget, is no part of it."""
    shared_slot: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    """Held for each call too, where other runs draw on the same slots."""
    deadline: float | None = None
    """A value of `time.monotonic()`."""
    budget: BudgetManager = field(default_factory=BudgetManager)
    chars_left: float = math.inf
    cache: bool | None = None
    cache_scope: str = ""
    on_event: Callable[[RunEvent], None] | None = None
    on_end: Callable[[Report], None] | None = None
    checkpoint: Callable[[Call], Awaitable[Response]] | None = None
    """Makes each call or, for a run that is replayed, gives the response that it had."""
    bills: list[Usage] = field(default_factory=list)
    """One for each model call, as it ends."""
    spans: list[Span] = field(default_factory=list)
    spending: defaultdict[str, Spending] = field(default_factory=lambda: defaultdict(Spending))
    _asked: int = 0

    async def make(self, agent: Agent, message: object, context: ChatMessages | None = None) -> Response:
        """No failure of the agent is raised. Cancelling this ends the call itself."""
        self._asked += 1
        call = Call(self._asked, agent.name, message, partial(self._make, self._asked, agent, message, context))
        return await (self.checkpoint(call) if self.checkpoint else call.make())

    async def _make(self, number: int, agent: Agent, message: object, context: ChatMessages | None) -> Response:
        watcher = _Watcher(number, agent.name, self.on_event, self.bills)
        # Models stream for whoever follows the run.
        verbatim = False if self.on_event else None
        turn = Turn.of(
            message,
            context,
            listener=watcher,
            verbatim=verbatim,
            cache=self.cache,
            cache_scope=self.cache_scope,
            has_room=self.budget.has_room_after,
        )
        try:
            async with within(None if self.deadline is None else self.deadline - time.monotonic()), self.slots:
                self._check_size()
                claim = await self.budget.claim(lambda: _estimate(agent, turn))
                try:
                    async with self.shared_slot():
                        watcher.start()
                        with telemetry.turn_span(agent.name, {}) as span:
                            outcome = await outcome_of(lambda: agent.answer(turn), self.timeout)
                            if error_in(outcome.value if isinstance(outcome, Answer) else outcome):
                                telemetry.note_failure(span, AgentError.__name__)
                finally:
                    self.spending[agent.name].usage += watcher.usage
                    self.budget.redeem(claim, watcher.usage)
            response = self._response(agent, outcome, watcher.elapsed_ms)
        except BudgetExceeded as stop:
            error = TIMEOUT if isinstance(stop, RunTimeout) else "budget exceeded"
            response = Response(agent.name, {"error": error}, watcher.elapsed_ms, stop)
        except asyncio.CancelledError:
            self._note(watcher, message, Response(agent.name, {"error": CANCELLED}, watcher.elapsed_ms))
            raise
        self._note(watcher, message, response)
        return replace(response, usage=watcher.usage)

    def _response(self, agent: Agent, outcome: Any, duration_ms: float) -> Response:
        answer = outcome if isinstance(outcome, Answer) else Answer(outcome)
        self.spending[agent.name].cache_hits += answer.cached
        self.chars_left -= len(str(answer.value))
        self._check_size()
        return Response(agent.name, answer.value, duration_ms, truncated=answer.truncated, cached=answer.cached)

    def _check_size(self) -> None:
        if self.chars_left < 0:
            raise BudgetExceeded("The run's replies are too long in all. Ask for less, or raise limits.run_chars.")

    def _note(self, watcher: "_Watcher", message: object, response: Response) -> None:
        if not watcher.watch.has_started:
            return
        error = response.error
        status = "ok" if not error else TIMEOUT if error == TIMEOUT else "error"
        self.spans.append(Span(response.agent, status, response.duration_ms, error=error and error[:_SPAN_ERROR_CHARS]))
        watcher.end(response)
        if self.on_end:
            self.on_end(Report(watcher.number, message, response, watcher.watch, watcher.bills))


def _estimate(agent: Agent, turn: Turn) -> Usage:
    try:
        return agent.estimate(turn)
    except (AgentError, ValueError):  # It has no usable backend. Its call will say so, and cost nothing.
        return Usage()


class _Watcher(Listener):
    """Times one call, counts what it spends, and tells of it."""

    def __init__(
        self, turn_id: int, agent: str, on_event: Callable[[RunEvent], None] | None, bills: list[Usage]
    ) -> None:
        self._runs_bills = bills
        self.bills: list[Usage] = []
        self.number = turn_id
        self._turn = (turn_id, agent)
        self._tell = on_event or (lambda event: None)
        self.watch = Stopwatch()
        self.usage = Usage()

    @property
    def elapsed_ms(self) -> float:
        return self.watch.elapsed * 1000

    def start(self) -> None:
        self.watch.start()
        self._tell(TurnStarted(*self._turn))

    def wrote(self, text: str, reasoning: str) -> None:
        self.watch.hear_token()
        if text:
            self._tell(TurnDelta(*self._turn, text))

    def added(self, message: Message, reply: Reply | None = None) -> None:
        for call in message.tool_calls:
            self._tell(ToolStarted(*self._turn, call.id, call.name, call.arguments))
        if message.tool_call_id:
            self._tell(ToolFinished(*self._turn, message.tool_call_id, message.tool, message.content, message.failed))

    def spent(self, usage: Usage) -> None:
        self.usage += usage
        self.bills.append(usage)
        self._runs_bills.append(usage)

    def end(self, response: Response) -> None:
        error = response.error
        self._tell(TurnFailed(*self._turn, error) if error else TurnFinished(*self._turn, response.value))
