"""`RunContext`: how strategies and agents reach the world, so that all they do is recorded and can be replayed."""

import asyncio
import math
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Protocol, TypeVar, cast

from muster import telemetry
from muster.cache import request_fingerprint
from muster.context import truncate
from muster.exceptions import AgentError, BudgetExceeded, DSMAError, ProviderError, RunTimeout, error_in
from muster.messages import INTERRUPTED_CALL, ORCHESTRATION, Message, Reply, ToolCall
from muster.models.config import ModelConfig
from muster.models.failures import MAX_WAIT_SECONDS, EmptyReply, TransientError
from muster.models.model import Listener, Request
from muster.observability import Span, Stopwatch
from muster.run import events
from muster.run.budget import NO_RESERVE, TIMEOUT, BudgetManager, Reserve, over_budget, with_timeout, within
from muster.run.events import CANCELLED, OUT_OF_TIME, REFUSED, UPSTREAM_ERROR, TurnFailed, TurnFinished
from muster.run.journal import RUN, Journal, MemoryJournal, Outage, Spending, Step, ToolIntent
from muster.run.state import TurnState
from muster.run.views import PlannedTask, ProviderWait, StopReason, TurnUsage
from muster.security import error_text
from muster.tools.toolbox import ToolContext, wire_name
from muster.usage import Usage, estimate_tokens

S = TypeVar("S", bound=Step)

MAX_BACKOFF_SECONDS = 30
"""Between two tries of a model call that a durable run waits for, unless the provider asks for longer."""
_MAX_WAIT_IN_MEMORY = 5
"""Seconds that a run stays in its process when all its turns wait. For a longer wait it is suspended."""
MESSAGE_SHOWN = 2000
"""A debate's messages repeat all that was said before, so its events hold only their start."""


class ProviderOutage(ProviderError):
    """A model call has failed in a way that the run may wait out."""

    def __init__(self, outage: Outage) -> None:
        super().__init__(outage.reason)
        self.outage = outage


@dataclass(frozen=True, slots=True)
class Answer:
    """What an agent has made of a turn."""

    value: Any
    """A model's text, or whatever a handler returned."""
    usage: Usage = field(default_factory=Usage)
    truncated: bool = False
    stopped_on: str | None = None
    cached: bool = False
    question: bool = False
    dispatches: list[PlannedTask] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class TurnSpec:
    """A turn as its strategy asks for it. Its `part`, `round` and task or agent make its key."""

    agent: str
    message: object
    part: str = "turn"
    round: int | None = None
    task_id: str | None = None
    reserve: Reserve | None = NO_RESERVE
    """What it must leave of the budget. None marks a leader's turn, which the budget neither refuses nor stops."""
    stop_reason: StopReason | None = None
    limit: str | None = None

    @property
    def key(self) -> str:
        return f"{self.part}/{self.round or 1}/{wire_name(self.task_id or self.agent)}"


class TurnHandler(Protocol):
    """Does a turn: with an agent alone, or on that agent's thread."""

    def estimate(self, turn: "Turn") -> Usage:
        """Return what the turn may cost, on the high side."""

    async def answer(self, turn: "Turn") -> Answer:
        """After a `ProviderOutage` this may be called again, and then replays the steps that the turn has taken."""

    async def settle(self, turn: "Turn") -> None:
        """The turn has ended, or waits. What this writes before its first `await` is stored with that event."""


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
    def error(self) -> str | None:
        return error_in(self.value)


@dataclass(eq=False)
class RunContext:
    """One attempt at a run. With a journal that holds an earlier attempt, what that had finished is replayed."""

    id: str
    journal: Journal = field(default_factory=MemoryJournal)
    caller: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    budget: BudgetManager = field(default_factory=BudgetManager)
    max_seconds: float | None = None
    deadline: float | None = None
    """When `max_seconds` are over, as a value of `time.monotonic()`."""
    timeout: float | None = None
    """Seconds for each turn. Waiting for a slot, for the budget or for a provider is no part of it."""
    chars_left: float = math.inf
    slots: AbstractAsyncContextManager[object] = field(default_factory=nullcontext)
    """Bounds the turns of this run that are under way."""
    shared_slot: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    """Held for each turn too, where other runs draw on the same slots."""
    streams: bool = False
    """Whether somebody follows the run, so that every model should stream."""
    replaces_text: bool = True
    """Whether its readers drop a turn's text when that turn begins again."""
    cache: bool | None = None
    """Whether agents use their cache. None leaves that to each agent."""
    cache_scope: str = ""
    """Runs share cached replies only within one scope."""
    provider_wait: float = 0
    """Seconds for which one model call may wait for its provider, once the run has paid for some work."""
    is_stopping: Callable[[], bool] = lambda: False
    """While this is true no turn begins, and the run is suspended once those in flight have ended."""
    on_turn_end: Callable[["Turn", str, object], None] | None = None
    """Hears of each turn that leaves this process, with its outcome and its answer or error."""
    spans: list[Span] = field(default_factory=list)

    _asked: Counter[str] = field(default_factory=Counter)
    _active: int = 0
    _waits: list[float] = field(default_factory=list)

    def emit(self, event: events.Event) -> None:
        self.journal.emit(event)

    async def step(
        self, scope: str, name: str, work: Callable[[], Awaitable[S]], keep: Callable[[S], bool] = lambda result: True
    ) -> S:
        """Return what `work` gave in an earlier attempt. Otherwise do it, and record its result if `keep` says so."""
        if name in self.journal.steps[scope]:
            return cast(S, self.journal.steps[scope][name])
        if keep(result := await work()):
            self.journal.put(scope, name, result)
        return result

    async def pause(self, request: events.PlanProposed) -> events.PlanDecided:
        """Return the answer to a request for a person. Until there is one, the run leaves memory here."""
        state = self.journal.state
        if request.round not in state.plans:
            self.emit(request)
        if not request.waiting:
            return events.PlanDecided(round=request.round, decision="approve", dispatches=request.dispatches)
        if request.round not in state.decisions:
            await self._idle(math.inf)
        return state.decisions[request.round]

    async def take_turn(self, spec: TurnSpec, handler: TurnHandler) -> Response:
        """Return how the turn ends, or has ended. No failure of its agent is raised, and cancelling this stops it."""
        self._asked[key := spec.key] += 1
        key = key if self._asked[key] == 1 else f"{key}#{self._asked[key]}"
        earlier = self.journal.state.find(key)
        if earlier and earlier.end:
            return Response.replayed(earlier, spec)

        turn = Turn(self, spec, key, earlier)
        self._active += 1
        try:
            response = await self._play(turn, handler)
            await handler.settle(turn)
            await self.journal.flush()
            return response
        except asyncio.CancelledError:
            self._abandon(turn)
            raise
        finally:
            self._active -= 1
            self._suspend_soon_if_idle()

    def seconds_left(self, reserve: Reserve = NO_RESERVE) -> float:
        return math.inf if self.deadline is None else self.deadline - time.monotonic() - reserve.seconds

    @property
    def has_paid(self) -> bool:
        """Whether some work is finished, which failing the run would waste."""
        replies = (isinstance(step, Reply) for steps in self.journal.steps.values() for step in steps.values())
        return any(isinstance(turn.end, TurnFinished) for turn in self.journal.state.turns.values()) or any(replies)

    async def _play(self, turn: "Turn", handler: TurnHandler) -> Response:
        reserve = turn.spec.reserve
        await self._wait_for_successor()
        try:
            async with (
                nullcontext() if reserve is None or self.deadline is None else within(self.seconds_left(reserve)),
                self.slots,
            ):
                self._check_size()
                # One that an earlier attempt began was admitted then, and may hold the thread that others wait for.
                claim = await self.budget.claim(lambda: handler.estimate(turn), None if turn.id else reserve)
                try:
                    answer = await self._outcome(turn, handler)
                finally:
                    self.budget.redeem(claim, turn.usage)
            if isinstance(answer, Answer):
                self.chars_left -= len(str(answer.value))
                self._check_size()
        except BudgetExceeded as stop:
            answer = stop
        return self._end(turn, answer)

    async def _outcome(self, turn: "Turn", handler: TurnHandler) -> Answer | Exception:
        while True:
            if (outage := turn.outage) and outage.retry_at > time.time():
                await self._idle(outage.retry_at)
                await self._wait_for_successor()
            try:
                async with self.shared_slot():
                    turn.begin()
                    with telemetry.turn_span(turn.spec.agent, {}) as span:
                        answer = await with_timeout(lambda: handler.answer(turn), self.timeout)
                        if error_in(answer.value):
                            telemetry.note_failure(span, AgentError.__name__)
                return answer
            except BudgetExceeded:
                raise
            except Exception as error:
                if not (isinstance(error, ProviderOutage) and self.can_wait(turn, error.outage)):
                    return error
                turn.wait(error.outage)
            await handler.settle(turn)

    def can_wait(self, turn: "Turn", outage: Outage) -> bool:
        reserve = turn.spec.reserve or NO_RESERVE
        in_time = outage.retry_at - time.time() < self.seconds_left(reserve)
        in_budget = in_time and not self.budget.limit_reached(reserve, turn.usage)
        return in_budget and outage.retry_at - outage.since <= self.provider_wait

    def _end(self, turn: "Turn", outcome: Answer | Exception) -> Response:
        if not turn.attempts:
            turn.begin(refused=not turn.id)
        told: dict[str, Any] = turn.state.ids | {"usage": TurnUsage.of(turn.usage)}
        stop = outcome if isinstance(outcome, BudgetExceeded) else None
        end: events.TurnEnd
        if isinstance(outcome, Exception):
            error, detail = _failure(outcome, turn)
            end = TurnFailed(**told, error=error, detail=detail, text=turn.state.text, limit=stop and stop.limit)
            value: Any = {"error": end.summary}
        elif detail := error_in(value := outcome.value) or "":
            end = TurnFailed(
                **told, error=TIMEOUT if detail == TIMEOUT else UPSTREAM_ERROR, detail=detail, text=turn.state.text
            )
        else:
            told |= {name: getattr(outcome, name) for name in ("truncated", "cached", "question", "dispatches")}
            told["warnings"] = tuple(dict.fromkeys(turn.warnings))
            end = TurnFinished(
                **told, text=str(value), value=None if isinstance(value, str) else value, limit=turn.limit
            )
        self.emit(end)
        self._report(turn, "failed" if detail else "succeeded", detail or value)
        stops_run = turn.spec.reserve == NO_RESERVE or self.chars_left < 0
        return Response(turn.state, value, stop if stops_run else None)

    def _abandon(self, turn: "Turn") -> None:
        """A durable run's turn stays open: whoever has stopped the attempt ends it, or goes on with it."""
        if turn.attempts and not turn.state.end:
            if not self.journal.durable:
                told = {"text": turn.state.text, "usage": TurnUsage.of(turn.usage)}
                self.emit(TurnFailed(**turn.state.ids | told, error=CANCELLED, detail=CANCELLED))
            self._report(turn, CANCELLED, CANCELLED)

    def _report(self, turn: "Turn", outcome: str, result: object) -> None:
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
        if self.is_stopping():
            await self._idle(time.time(), wakes=False)

    async def _idle(self, until: float, *, wakes: bool = True) -> None:
        self._waits.append(until)
        try:
            if self._active:
                self._suspend_soon_if_idle()
            else:
                self._suspend_if_idle()
            await (asyncio.sleep(until - time.time()) if wakes and until < math.inf else asyncio.Future())
        finally:
            self._waits.remove(until)

    def _suspend_soon_if_idle(self) -> None:
        if self._waits:  # Not at once: the strategy may be about to begin another turn.
            asyncio.get_running_loop().call_later(0.05, self._suspend_if_idle)

    def _suspend_if_idle(self) -> None:
        is_idle = self._waits and len(self._waits) >= self._active
        if is_idle and (self.is_stopping() or min(self._waits) - time.time() > _MAX_WAIT_IN_MEMORY):
            self.journal.suspend(min(self._waits))


def _failure(error: Exception, turn: "Turn") -> tuple[str, str]:
    """Return the `error` and the `detail` of a turn that has raised this."""
    if not isinstance(error, BudgetExceeded):
        phrase = getattr(error, "phrase", None)
        return (phrase, str(error)) if isinstance(error, DSMAError) and phrase else (UPSTREAM_ERROR, error_text(error))
    if turn.spec.reserve == NO_RESERVE or turn.run.chars_left < 0:
        return OUT_OF_TIME if isinstance(error, RunTimeout) else REFUSED, str(error)
    # The run goes on with its reserve, and its leader reads this.
    if isinstance(error, RunTimeout) and not turn.state.start.refused:
        return TIMEOUT, "The run's time ran out before this task was done."
    return REFUSED, "The run's budget has no room for this task."


class Turn(Listener):
    """One agent answering one message. It records the agent's model calls and tool calls as steps of its run."""

    def __init__(self, run: RunContext, spec: TurnSpec, key: str = "turn", earlier: TurnState | None = None) -> None:
        self.run = run
        self.spec = spec
        self.key = key
        self.id = earlier.start.turn_id if earlier else ""
        """Empty until the turn begins."""
        self.attempts = 0
        """How many this process has begun."""
        self.usage = Usage()
        self.bills: list[Usage] = []
        """One for each model call that this process has made."""
        self.limit: str | None = None
        """The limit of the budget that has ended its rounds of tools."""
        self.warnings: list[str] = []
        """What its answer lacks, for the run to pass on."""
        self.watch = Stopwatch()
        self.messages: dict[str, tuple[Message, Reply | None]] = {}
        """What the agent and its tools have written in the present exchange, by id."""
        self.holds_text = False
        """Whether a reply's text is kept back until it is whole, because another backend may yet answer instead."""
        self.on_accept: Callable[[], Awaitable[None]] | None = None
        """Awaited once, when a backend has taken the request and before any text."""
        self._exchange = ""
        self._call = ""
        self.is_half_written = False
        """Whether text has been sent of a reply that has not come whole."""
        self._tool_numbers: dict[str, tuple[int, str]] = {}

        if isinstance(spending := self.steps.get("spending"), Spending):
            self.usage = spending.ended
            if earlier and (lost := spending.interrupted(earlier.text)):
                self.usage += lost
                run.journal.charge(lost, interrupted=True)
                self._note_spending()

    @property
    def state(self) -> TurnState:
        return self.run.journal.state.turns[self.id]

    @property
    def steps(self) -> Mapping[str, Step]:
        return self.run.journal.steps[self.key]

    @property
    def origin(self) -> str:
        """The id of the turn that this one retries, or its own. The ids of its input derive from this."""
        return str(self.steps.get("origin", self.id))

    @property
    def outage(self) -> Outage | None:
        return cast(Outage | None, self.steps.get("outage"))

    def begin(self, turn_id: str | None = None, *, refused: bool = False) -> None:
        """Begin an attempt. After a wait in memory the last one goes on, unless it has half a reply to replace."""
        self.watch.start()
        if self.attempts and not self.is_half_written:
            return
        spec, turns = self.spec, self.run.journal.state.turns
        self.id = self.id or turn_id or f"{self.run.id}-{len(turns) + 1}"
        self.attempts += 1
        self.messages, self.is_half_written = {}, False
        self.run.emit(
            events.TurnStarted(
                turn_id=self.id,
                agent=spec.agent,
                attempt=turns[self.id].start.attempt + 1 if self.id in turns else 1,
                message=truncate(spec.message, MESSAGE_SHOWN if spec.reserve == NO_RESERVE else None),
                leads=spec.reserve is None,
                key=self.key,
                refused=refused,
                **{name: getattr(spec, name) for name in ("part", "round", "task_id", "stop_reason", "limit")},
            )
        )

    def begin_exchange(self, name: str) -> None:
        """Give the steps that follow names of their own. A leader that is corrected answers twice in one turn."""
        if self._exchange != f"{name}-":
            self._exchange, self.messages = f"{name}-", {}

    def wait(self, outage: Outage) -> None:
        self.run.journal.put(self.key, "outage", outage)
        waiting = ProviderWait(reason=outage.reason, retry_at=datetime.fromtimestamp(outage.retry_at, UTC))
        self.run.emit(events.TurnDelta(**self.state.ids, text="", waiting=waiting))

    def limit_reached(self) -> str | None:
        """Name the limit of the budget that leaves no room for another model call in this turn."""
        return None if self.spec.reserve is None else self.run.budget.limit_reached(self.spec.reserve, self.usage)

    # Steps.

    async def call_model(
        self, number: int, call: Callable[[], Awaitable[Reply]], keep: Callable[[Reply], bool]
    ) -> Reply:
        """Return the turn's reply of that number. The last one is not kept as a step: the turn's end records it."""
        self._call = f"{self._exchange}{number}"

        async def work() -> Reply:
            reply = await call()
            await self.accept()
            message = Message("assistant", reply.message.parts, id=f"{self.id}-{self._call}")
            return Reply(message, reply.usage, reply.truncated, reply.cached)

        reply = await self.run.step(self.key, f"model/{self._call}", work, keep)
        self._add(reply.message, reply)
        return reply

    def was_interrupted_in(self, place: int) -> bool:
        """Whether an earlier attempt had started the call at that place in the latest reply."""
        return f"tool/{self._call}/{place}/intent" in self.steps

    async def call_tool(self, reply: Reply, place: int, call: Callable[[ToolContext], Awaitable[str]]) -> str:
        """Make the call at that place in `reply`, once its start is stored."""
        run, asked, result_id = self.run, reply.message.tool_calls[place], f"{reply.message.id}-{place}"
        run.journal.put(
            self.key, f"tool/{self._call}/{place}/intent", ToolIntent(result_id, asked.name, asked.arguments)
        )
        await run.journal.flush()
        with telemetry.tool_span(asked.name, asked.id):
            # A reply keeps its id in every attempt and retry, so the id of its result serves as the key.
            return await call(ToolContext(run.caller, self.spec.agent, run.id, run.metadata, result_id))

    async def add_result(
        self, reply: Reply, place: int, work: Callable[[], Awaitable[Message]], *, keep: bool
    ) -> Message:
        """Return the result of the call at that place in `reply`, which `work` gives unless it is recorded."""

        async def identified() -> Message:
            return replace(await work(), id=f"{reply.message.id}-{place}")

        result = await self.run.step(self.key, f"tool/{self._call}/{place}", identified, lambda _: keep)
        self._add(result)
        return result

    async def add_answer(self, text: str) -> None:
        """Add the answer of a backend that is no model."""
        await self.accept()
        self._add(Message.of("assistant", text, id=f"{self.id}-{self._exchange}answer"))

    # Events.

    def tool_started(self, call_key: str, call: ToolCall) -> None:
        if call.name != ORCHESTRATION or self.spec.reserve is not None:  # A plan has events of its own.
            number = len(self.state.tool_calls) + 1
            self._tool_numbers[call_key] = number, call.name
            told = {"call": number, "tool": call.name, "call_id": call.id, "arguments": call.arguments}
            self.run.emit(events.ToolStarted(**self.state.ids | told))

    def tool_finished(self, call_key: str, result: Message) -> None:
        if (started := self._tool_numbers.pop(call_key, None)) and (of := result.result):
            told = {"call": started[0], "tool": started[1], "call_id": of.call_id, "failed": of.failed}
            interrupted = of.failed and result.text == INTERRUPTED_CALL
            self.run.emit(events.ToolFinished(**self.state.ids | told, result=result.text, interrupted=interrupted))

    def _add(self, message: Message, reply: Reply | None = None) -> None:
        if message.id in self.messages:  # It is replayed for another backend, or after a wait.
            return
        self.messages[message.id] = message, reply
        if message.role == "assistant" and not self.is_half_written and (message.text or message.thinking):
            self.run.emit(events.TextChunk(self.id, message.id, message.text, message.thinking))
        self.is_half_written = False
        self.run.emit(events.MessageAdded(self.id, message, reply))
        self.tool_finished(message.id, message)
        for place, call in enumerate(message.tool_calls):
            self.tool_started(f"{message.id}-{place}", call)

    # What a model call tells its listener.

    async def calling(self, config: ModelConfig, request: Request) -> None:
        journal = self.run.journal
        closed = journal.steps[RUN].get(_retry_after_step(config)) if self.run.provider_wait else None
        if isinstance(closed, Outage) and closed.retry_at > time.time():
            waited_for = replace(self._outage_so_far(), reason=closed.reason, retry_at=closed.retry_at)
            raise ProviderOutage(waited_for) if self.run.has_paid else ProviderError(closed.reason)
        if journal.durable:
            tokens = sum(estimate_tokens(message.text) for message in request.messages)
            prompt = Usage(tokens, estimated=True, model=config.name)
            journal.put(self.key, "spending", Spending(self.usage, prompt, config.rates, len(self.state.text)))
        await journal.flush()

    async def accepted(self) -> None:
        if not self.holds_text:
            await self.accept()

    async def accept(self) -> None:
        if on_accept := self.on_accept:
            self.on_accept = None
            await on_accept()

    def wrote(self, text: str, thinking: str) -> None:
        self.watch.hear_token()
        if not self.holds_text:
            self.is_half_written = True
            self.run.emit(events.TextChunk(self.id, f"{self.id}-{self._call}", text, thinking))

    def spent(self, usage: Usage) -> None:
        self.usage += usage
        self.bills.append(usage)
        self.run.journal.charge(usage)
        self._note_spending()

    def failed(self, config: ModelConfig, error: TransientError) -> None:
        self._note_spending()
        if not (self.run.provider_wait and config.retries):
            return
        now = time.time()
        asked_for = now + min(error.retry_after, 1e9) if error.retry_after > 0 else now
        if asked_for > now:
            self.run.journal.put(RUN, _retry_after_step(config), Outage(str(error), asked_for))
        earlier = self._outage_so_far()
        empty_replies = earlier.empty_replies + isinstance(error, EmptyReply)
        # An empty reply is paid for, and a model that keeps giving one is not going to recover.
        if self.run.has_paid and empty_replies <= config.retries:
            ceiling = min(max(config.backoff, 0.1) * 2 ** min(earlier.failures, 16), MAX_BACKOFF_SECONDS)
            retry_at = max(asked_for, now + random.uniform(ceiling / 2, ceiling))
            outage = Outage(str(error), retry_at, self._call, earlier.since, earlier.failures + 1, empty_replies)
            # Where the run cannot wait, the call still gets its quick retries, unless those would come too early.
            if self.run.can_wait(self, outage) or error.retry_after > MAX_WAIT_SECONDS:
                raise ProviderOutage(outage)

    def _outage_so_far(self) -> Outage:
        outage = self.outage
        return outage if outage and outage.call == self._call else Outage("", 0, self._call, time.time())

    def _note_spending(self) -> None:
        if self.run.journal.durable:
            self.run.journal.put(self.key, "spending", Spending(self.usage))


def _retry_after_step(config: ModelConfig) -> str:
    return f"retry-after/{request_fingerprint(url=config.url or config.provider, model=config.model or config.name)}"
