"""The journal of a run: its events, and the steps that its unfinished turns have taken."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from muster.messages import Message, Reply, ToolResult
from muster.run.events import Event
from muster.run.state import RunState
from muster.usage import Price, Usage, estimate_tokens

RUN = ""
"""The scope of the steps that belong to the whole run. Any other scope is the key of a turn."""
_NOT_MADE = "This call was not made: the turn ended first."


@dataclass(frozen=True, slots=True)
class ToolIntent:
    """A tool is about to be called. Without a result beside this, nobody knows whether it has acted."""

    result_id: str
    tool: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Spending:
    """What an unfinished turn has spent so far."""

    ended: Usage
    in_flight: Usage | None = None
    """An estimate of the prompt of the model call that is under way."""
    price: Price | None = None
    text_before: int = 0
    """How much of the turn's text was written before that call."""

    def interrupted(self, text: str) -> Usage | None:
        """Estimate what the call in flight had cost when the turn stopped with this text."""
        if self.in_flight is None:
            return None
        usage = replace(self.in_flight, completion_tokens=estimate_tokens(text[self.text_before :]))
        return replace(usage, cost=self.price.of(usage)) if self.price else usage


@dataclass(frozen=True, slots=True)
class Outage:
    """A provider keeps failing one model call. Times are seconds since the epoch."""

    reason: str
    retry_at: float
    call: str = ""
    since: float = 0
    failures: int = 0
    empty_replies: int = 0


Step = Reply | Message | ToolIntent | Spending | Outage | str
"""A model's reply, a tool's result, or a note that a later attempt needs."""
Steps = defaultdict[str, dict[str, Step]]
"""By scope and then by name, each scope in the order of writing."""


class Journal(Protocol):
    """Writes take effect in memory at once. What is written with no `await` in between is stored together."""

    durable: bool
    """Whether another process can go on from what has been stored."""
    state: RunState
    steps: Steps

    def emit(self, event: Event) -> None: ...

    def put(self, scope: str, name: str, step: Step) -> None: ...

    def charge(self, usage: Usage, *, interrupted: bool = False) -> None:
        """Bill the run's caller for one model call."""

    async def flush(self) -> None:
        """Return once all is stored. If it cannot be, the run's attempt is cancelled and this never returns."""

    def suspend(self, until: float) -> None:
        """Cancel this attempt, as all its turns wait. Another begins at that time, or for `math.inf` on a decision."""


class MemoryJournal:
    """The journal of a run that ends with its process. `listener` hears each event."""

    durable = False

    def __init__(self, listener: Callable[[Event], object] | None = None) -> None:
        self.state = RunState()
        self.steps: Steps = defaultdict(dict)
        self.charges: list[Usage] = []
        self.listener = listener

    def emit(self, event: Event) -> None:
        self.state.add(event)
        if self.listener:
            self.listener(event)

    def put(self, scope: str, name: str, step: Step) -> None:
        self.steps[scope][name] = step

    def charge(self, usage: Usage, *, interrupted: bool = False) -> None:
        self.charges.append(usage)

    async def flush(self) -> None:
        """There is nothing to wait for."""

    def suspend(self, until: float) -> None:
        """Such a run waits in memory."""


def recorded_messages(steps: Mapping[str, Step], *, paused: bool = False) -> list[tuple[Message, Reply | None]]:
    """Return the messages among a turn's steps, for its thread.

    A reply of which no call has begun is left out. While the turn is `paused`, so is one of which a call still waits.
    """
    messages = [
        (step.message, step) if isinstance(step, Reply) else (step, None)
        for step in steps.values()
        if isinstance(step, Reply | Message)
    ]
    answered = {message.id for message, _ in messages}
    begun = answered | {step.result_id for step in steps.values() if isinstance(step, ToolIntent)}
    hidden: set[str] = set()
    not_made: list[tuple[Message, Reply | None]] = []
    for message, _ in messages:
        calls = {f"{message.id}-{place}": call for place, call in enumerate(message.tool_calls)}
        if calls.keys() - answered and (paused or not calls.keys() & begun):
            hidden |= {message.id, *calls}
            continue
        for result_id, call in calls.items():
            if result_id not in begun:  # A retry may yet make it, and needs that id for its result.
                result = ToolResult(call.id, call.name, failed=True)
                not_made.append((Message.of("tool", _NOT_MADE, result, id=f"{result_id}-not-made"), None))
    return [*(each for each in messages if each[0].id not in hidden), *not_made]
