"""The events that `AgentCoordinator.astream` yields: a simpler view of those in `muster.run.events`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from muster.run import events


@dataclass(frozen=True, slots=True)
class RunStarted:
    run_id: str
    strategy: str
    type: Literal["run.started"] = "run.started"


@dataclass(frozen=True, slots=True)
class TurnStarted:
    turn_id: int
    """From 1, in the order in which the run asked."""
    agent: str
    type: Literal["turn.started"] = "turn.started"


@dataclass(frozen=True, slots=True)
class TurnDelta:
    turn_id: int
    agent: str
    text: str
    type: Literal["turn.delta"] = "turn.delta"


@dataclass(frozen=True, slots=True)
class ToolStarted:
    turn_id: int
    agent: str
    call_id: str
    """The provider's id for the call. Some providers reuse an id in a later reply."""
    tool: str
    arguments: str
    type: Literal["tool.started"] = "tool.started"


@dataclass(frozen=True, slots=True)
class ToolFinished:
    turn_id: int
    agent: str
    call_id: str
    tool: str
    result: str
    failed: bool
    type: Literal["tool.finished"] = "tool.finished"


@dataclass(frozen=True, slots=True)
class TurnFinished:
    turn_id: int
    agent: str
    response: Any
    type: Literal["turn.finished"] = "turn.finished"


@dataclass(frozen=True, slots=True)
class TurnFailed:
    turn_id: int
    agent: str
    error: str
    type: Literal["turn.failed"] = "turn.failed"


@dataclass(frozen=True, slots=True)
class RunFinished:
    result: dict[str, Any]
    type: Literal["run.finished"] = "run.finished"


RunEvent = RunStarted | TurnStarted | TurnDelta | ToolStarted | ToolFinished | TurnFinished | TurnFailed | RunFinished


def streaming_to(listener: Callable[[RunEvent], object]) -> Callable[[events.Event], None]:
    """Return a journal's listener that passes on the events of each turn that makes a call."""
    turns: dict[str, tuple[int, str]] = {}

    def translate(event: events.Event) -> None:
        if isinstance(event, events.TurnStarted) and not event.refused:
            turns[event.turn_id] = int(event.turn_id.rpartition("-")[2]), event.agent
        if not (turn := turns.get(getattr(event, "turn_id", ""))):
            return
        match event:
            case events.TurnStarted():
                listener(TurnStarted(*turn))
            case events.TextChunk() if event.text:
                listener(TurnDelta(*turn, event.text))
            case events.ToolStarted():
                listener(ToolStarted(*turn, event.call_id, event.tool, event.arguments))
            case events.ToolFinished():
                listener(ToolFinished(*turn, event.call_id, event.tool, event.result, event.failed))
            case events.TurnFinished():
                listener(TurnFinished(*turn, event.text if event.value is None else event.value))
            case events.TurnFailed():
                listener(TurnFailed(*turn, event.summary))

    return translate
