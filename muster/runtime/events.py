"""What a run tells whoever follows it."""

from dataclasses import dataclass
from typing import Any, Literal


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
    """The provider's. Some use one again in a later reply."""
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
