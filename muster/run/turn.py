"""`Turn`: one agent answering one message, with each model call and tool call as a step of its run."""

import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, cast

from muster.cache import request_fingerprint
from muster.context import truncate
from muster.exceptions import ProviderError
from muster.messages import INTERRUPTED_CALL, ORCHESTRATION, Message, Reply, ToolCallPart, TrimPriority
from muster.models.config import ModelConfig
from muster.models.failures import MAX_WAIT_SECONDS, EmptyReply, TransientError
from muster.models.model import Listener, Request
from muster.observability import Stopwatch
from muster.run import events
from muster.run.budget import NO_RESERVE, BudgetReserve
from muster.run.journal import RUN, Outage, Spending, Step, ToolIntent
from muster.run.state import TurnState
from muster.run.views import Artifact, Decided, PlannedTask, ProviderWait, Steering, StopReason, Summarised
from muster.tools.toolbox import InputNeeded, wire_name
from muster.usage import Usage, estimate_tokens

if TYPE_CHECKING:
    from muster.run.context import RunContext

MAX_BACKOFF_SECONDS = 30
"""The longest backoff while a durable run waits out an outage, unless the provider asks for longer."""
_STEERING_PROMPT = "The user has added this since asking. It beats whatever it contradicts:\n{message}"
MESSAGE_SHOWN = 2000
"""Characters of a turn's message that its event holds. A debate's messages repeat all that was said before."""


class ProviderOutage(ProviderError):
    """A model call has failed in a way that the run may wait out."""

    def __init__(self, outage: Outage) -> None:
        super().__init__(outage.reason)
        self.outage = outage


@dataclass(frozen=True, slots=True)
class Answer:
    """An agent's result for one turn."""

    value: Any
    """A model's text, or whatever a handler returned."""
    usage: Usage = field(default_factory=Usage)
    truncated: bool = False
    stopped_on: str | None = None
    cached: bool = False
    question: bool = False
    dispatches: list[PlannedTask] = field(default_factory=list)
    is_forwarded: bool = False
    """Whether the value is a teammate's text, which the agent forwarded as its own answer."""


@dataclass(frozen=True, slots=True)
class TurnSpec:
    """A strategy's request for a turn. The turn's key is made of `part`, `round`, and the task or the agent."""

    agent: str
    message: object
    part: str = "turn"
    round: int | None = None
    task_id: str | None = None
    reserve: BudgetReserve | None = NO_RESERVE
    """The part of the budget that the turn must leave unspent.

    None marks a leader's turn, which the budget neither refuses nor stops.
    """
    stop_reason: StopReason | None = None
    limit: str | None = None
    output_schema: Mapping[str, Any] | None = None
    """Given where the reply may be the run's typed answer."""
    offers_tools: bool = True

    @property
    def key(self) -> str:
        return f"{self.part}/{self.round or 1}/{wire_name(self.task_id or self.agent)}"


class Turn(Listener):
    """One agent answering one message. It records the agent's model calls and tool calls as steps of its run."""

    def __init__(self, run: "RunContext", spec: TurnSpec, key: str = "turn", earlier: TurnState | None = None) -> None:
        self.run = run
        self.spec = spec
        self.key = key
        self.id = earlier.start.turn_id if earlier else ""
        """Empty until the turn begins."""
        self.attempts = 0
        """How many attempts this process has begun."""
        self.usage = Usage()
        self.charges: list[Usage] = []
        """The usage of each model call that this process has made."""
        self.limit: str | None = None
        """The budget limit that cut the turn's rounds of tool calls short, if any."""
        self.warnings: list[str] = []
        """Problems with the answer, which the run passes on to the user."""
        self.presented: list[Artifact] = []
        """The files that a remote upstream's agent has produced."""
        self.claim = Usage()
        """The turn's claim on the run's budget."""
        self.heard = int(str(self.steps.get("heard", 0)))
        """How many steering messages the agent had seen for its latest reply."""
        self.stopwatch = Stopwatch()
        self.messages: dict[str, tuple[Message, Reply | None]] = {}
        """What the agent and its tools have written in the present exchange, by id."""
        self.holds_text = False
        """Whether a reply's text is kept back until it is whole, because another backend may yet answer instead."""
        self.on_accept: Callable[[], Awaitable[None]] | None = None
        """Awaited once, when a backend has accepted the request and before any text is sent."""
        self._exchange = ""
        self._call = ""
        self.is_half_written = False
        """Whether part of a reply has been streamed and the rest has not arrived."""
        self._tool_numbers: dict[str, tuple[int, str]] = {}

        if isinstance(spending := self.steps.get("spending"), Spending):
            self.usage = spending.ended
            if earlier and (interrupted_usage := spending.interrupted(earlier.text)):
                self.usage += interrupted_usage
                run.journal.charge(interrupted_usage, interrupted=True)
                self._note_spending()

    @property
    def state(self) -> TurnState:
        return self.run.journal.state.turns[self.id]

    @property
    def steps(self) -> Mapping[str, Step]:
        return self.run.journal.steps[self.key]

    @property
    def origin(self) -> str:
        """The id of the turn that this one retries, or else its own id. Its input messages' ids derive from this."""
        return str(self.steps.get("origin", self.id))

    @property
    def outage(self) -> Outage | None:
        return cast(Outage | None, self.steps.get("outage"))

    def begin(self, turn_id: str | None = None, *, refused: bool = False) -> None:
        """Begin an attempt.

        After a wait in memory the current attempt continues, unless it left a reply half written.
        """
        self.stopwatch.start()
        if self.attempts and not self.is_half_written:
            return
        spec, turns = self.spec, self.run.journal.state.turns
        self.id = self.id or turn_id or f"{self.run.id}-{len(turns) + 1}"
        self.attempts += 1
        self.messages, self._tool_numbers, self.is_half_written = {}, {}, False
        self.run.emit(
            events.TurnStarted(
                turn_id=self.id,
                agent=spec.agent,
                attempt=turns[self.id].start.attempt + 1 if self.id in turns else 1,
                message=truncate(spec.message, MESSAGE_SHOWN if spec.reserve == NO_RESERVE else None),
                leads=spec.reserve is None and not self.run.parent,
                parent=self.run.parent and self.run.parent.id,
                key=self.key,
                refused=refused,
                resumed=self.attempts == 1 and bool(self.awaited) and self.id in turns,
                **{name: getattr(spec, name) for name in ("part", "round", "task_id", "stop_reason", "limit")},
            )
        )

    def begin_exchange(self, name: str) -> None:
        """Prefix the names of the following steps with `name`. A corrected leader answers twice in one turn."""
        if self._exchange != f"{name}-":
            self._exchange, self.messages = f"{name}-", {}

    def wait(self, outage: Outage) -> None:
        """Record a provider's outage, and notify the run's readers that the turn is waiting."""
        self.run.journal.put(self.key, "outage", outage)
        waiting = ProviderWait(reason=outage.reason, retry_at=datetime.fromtimestamp(outage.retry_at, UTC))
        self.run.emit(events.TurnDelta(**self.state.ids, text="", waiting=waiting))

    async def summarised(self, jobs: int) -> None:
        """Announce that a summary now replaces this many jobs, and wait until its steps are stored."""
        self.run.emit(events.TurnDelta(**self.state.ids, text="", summarised=Summarised(jobs=jobs)))
        await self.run.journal.flush()

    def limit_reached(self) -> str | None:
        """Return the name of the budget limit that rules out another model call in this turn, or None."""
        return None if self.spec.reserve is None else self.run.budget.limit_reached(self.spec.reserve, self.usage)

    # A person in the loop.

    @property
    def awaited(self) -> list[str]:
        """The ids of the requests that the turn last paused for."""
        return str(self.steps.get("awaited", "")).split()

    @property
    def is_outdated(self) -> bool:
        """Whether the user has added a message since the agent's latest reply was asked for."""
        return self.heard < len(self.run.journal.state.steering)

    def ask(self, request_id: str, **about: Any) -> Decided:
        """Return the decision on a pending entry. Until there is one, this raises `InputNeeded`."""
        state = self.run.journal.state
        if request_id not in state.requests:
            about |= {"agent": self.spec.agent, "turn_id": self.id, "requested_at": events.now()}
            self.run.emit(events.InputRequested(id=request_id, **about))
        if request_id not in state.received:
            raise InputNeeded(request_id)
        return state.received[request_id]

    def pause(self, ids: Sequence[str]) -> None:
        """Record which requests the turn waits for, so that a later attempt can resume it."""
        self.run.journal.put(self.key, "awaited", " ".join(ids))
        self.run.journal.put(self.key, "heard", str(self.heard))

    def withdraw(self, of_call: str = "") -> None:
        """Withdraw the turn's open requests. `of_call`, a tool result's id, limits this to that call's requests."""
        for request in self.run.journal.state.open_requests:
            if request.turn_id == self.id and (not of_call or f"{request.id}-".startswith(f"{of_call}-")):
                self.run.emit(events.InputReceived(**vars(request.decided("withdraw"))))

    async def read_steering(self, number: int, history: Sequence[Message]) -> list[Message]:
        """Return the steering messages that the agent must be shown before its model call `number`."""
        journal, call = self.run.journal, f"{self._exchange}{number}"
        if f"model/{call}" in self.steps:
            count = int(str(self.steps.get(f"heard/{call}", 0)))
        else:
            await journal.flush()  # A flush also loads the messages that other processes have accepted.
            if count := len(journal.state.steering):
                journal.put(self.key, f"heard/{call}", str(count))
        unseen, self.heard = journal.state.steering[self.heard if number > 1 else 0 : count], count
        messages = []
        for added in unseen:
            name = f"message/{self._exchange}{added.id}"
            if name in self.steps or not any(message.id == added.id for message in history):
                journal.put(self.key, name, message := steering_message(added))
                self._add(message)
                messages.append(message)
        return messages

    # Steps.

    async def call_model(
        self, number: int, call: Callable[[], Awaitable[Reply]], keep: Callable[[Reply], bool]
    ) -> Reply:
        """Return the reply to model call `number`, from the journal or else by running `call`.

        `keep` says whether to record the reply as a step. The last reply needs none, as the turn's end records it.
        """
        self._call = f"{self._exchange}{number}"

        async def work() -> Reply:
            reply = await call()
            await self.accept()
            message = Message("assistant", reply.message.parts, id=f"{self.id}-{self._call}")
            return Reply(message, reply.usage, reply.truncated, reply.cached)

        reply = await self.run.step(self.key, f"model/{self._call}", work, keep)
        self._add(reply.message, reply)
        return reply

    def tool_step(self, place: int, name: str) -> Step | None:
        """Return a recorded detail, such as `intent`, of the tool call at index `place` in the latest reply."""
        return self.steps.get(f"tool/{self._call}/{place}/{name}")

    async def put_tool_step(self, place: int, name: str, step: Step) -> None:
        """Record a detail of the tool call at index `place`, and wait until it is stored."""
        self.run.journal.put(self.key, f"tool/{self._call}/{place}/{name}", step)
        await self.run.journal.flush()

    async def add_result(
        self, reply: Reply, place: int, work: Callable[[], Awaitable[Message]], *, keep: bool
    ) -> Message:
        """Return the result of the tool call at index `place` in `reply`, from the journal or by running `work`."""
        call, result_id = reply.message.tool_calls[place], f"{reply.message.id}-{place}"

        async def identified() -> Message:
            return replace(await work(), id=result_id)

        result = await self.run.step(self.key, f"tool/{self._call}/{place}", identified, lambda _: keep)
        self.withdraw(result_id)
        intent = self.tool_step(place, "intent")
        self.tool_started(
            result_id, replace(call, arguments=intent.arguments) if isinstance(intent, ToolIntent) else call
        )
        self._add(result)
        return result

    async def add_answer(self, text: str) -> None:
        """Add the answer of a backend that is not a model."""
        await self.accept()
        self._add(Message.of("assistant", text, id=f"{self.id}-{self._exchange}answer"))

    # Events.

    def tool_started(self, call_key: str, call: ToolCallPart) -> None:
        """Emit `ToolStarted`, once for each call in an attempt.

        A leader's plan is skipped, as it has its own events.
        """
        is_plan = call.name == ORCHESTRATION and self.spec.reserve is None
        if not (is_plan or call_key in self._tool_numbers or call_key in self.messages):
            number = len(self.state.tool_calls) + 1
            self._tool_numbers[call_key] = number, call.name
            event_fields = {"call": number, "tool": call.name, "call_id": call.id, "arguments": call.arguments}
            self.run.emit(events.ToolStarted(**self.state.ids | event_fields))

    def tool_finished(self, call_key: str, result: Message) -> None:
        if (started := self._tool_numbers.pop(call_key, None)) and (of := result.result):
            event_fields = {"call": started[0], "tool": started[1], "call_id": of.call_id, "failed": of.failed}
            interrupted = of.failed and result.text == INTERRUPTED_CALL
            new = {each.file_id for each in result.attachments if each.is_new}
            event_fields["artifacts"] = [Artifact.of(file) for file in self.run.files.listed if file.id in new]
            self.run.emit(
                events.ToolFinished(**self.state.ids | event_fields, result=result.text, interrupted=interrupted)
            )

    def _add(self, message: Message, reply: Reply | None = None) -> None:
        if message.id in self.messages:  # It is replayed for another backend, or after a wait.
            return
        self.messages[message.id] = message, reply
        if message.role == "assistant" and not self.is_half_written and (message.text or message.thinking):
            self.run.emit(events.TextChunk(self.id, message.id, message.text, message.thinking))
        self.is_half_written = False
        self.run.emit(events.MessageAdded(self.id, message, reply))
        self.tool_finished(message.id, message)

    # The `Listener` methods, which a model call invokes.

    async def calling(self, config: ModelConfig, request: Request) -> None:
        journal = self.run.journal
        paused_provider = journal.steps[RUN].get(_retry_after_step(config)) if self.run.provider_wait else None
        if isinstance(paused_provider, Outage) and paused_provider.retry_at > time.time():
            waited_for = replace(
                self._outage_so_far(), reason=paused_provider.reason, retry_at=paused_provider.retry_at
            )
            raise ProviderOutage(waited_for) if self.run.has_finished_work else ProviderError(paused_provider.reason)
        if journal.durable:
            tokens = sum(estimate_tokens(message.text) for message in request.messages)
            prompt = Usage(tokens, estimated=True, model=config.name)
            journal.put(self.key, "spending", Spending(self.usage, prompt, config.rates, len(self.state.text)))
        await journal.flush()

    async def accepted(self) -> None:
        if not self.holds_text:
            await self.accept()

    async def accept(self) -> None:
        """Run the `on_accept` callback, if it has not run yet."""
        if on_accept := self.on_accept:
            self.on_accept = None
            await on_accept()

    def wrote(self, text: str, thinking: str) -> None:
        self.stopwatch.mark_token()
        if not self.holds_text:
            self.is_half_written = True
            self.run.emit(events.TextChunk(self.id, f"{self.id}-{self._call}", text, thinking))

    def spent(self, usage: Usage) -> None:
        self.usage += usage
        self.charges.append(usage)
        self.run.journal.charge(usage)
        self._note_spending()

    def failed(self, config: ModelConfig, error: TransientError) -> None:
        """Record a failed try, and raise `ProviderOutage` if the run should wait for the provider."""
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
        if self.run.has_finished_work and empty_replies <= config.retries:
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


def steering_message(added: Steering) -> Message:
    return Message.of("user", _STEERING_PROMPT.format(message=added.message), keep=TrimPriority.ALWAYS, id=added.id)


def _retry_after_step(config: ModelConfig) -> str:
    return f"retry-after/{request_fingerprint(url=config.url or config.provider, model=config.model or config.name)}"
