"""A run's events. They are stored as they are sent, so a field may be added here, and none changed or removed."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from app.bodies import View
from app.runs.views import PlannedTask, RunView, StopReason, TurnUsage
from muster.runtime.budget import Budget


def now() -> datetime:
    return datetime.now(UTC)


class _Timed(View):
    at: datetime = Field(default_factory=now)


class Said(BaseModel, frozen=True):
    """One message of a conversation that was held elsewhere."""

    role: Literal["system", "user", "assistant"]
    content: str


class RunStarted(_Timed):
    """Holds all that the run was asked, for any process to go on from."""

    type: Literal["run.started"] = "run.started"
    run_id: str
    message: str
    history: list[Said] = []
    team: str | None = None
    strategy: str
    agent_names: list[str]
    main_agent_name: str | None = None
    thread_ids: dict[str, str] = {}
    model: str | None
    specialist_model: str | None
    max_rounds: int
    budget: Budget
    approve_plans: bool
    options: dict[str, Any] = {}
    trace: dict[str, str] = Field({}, description="The `traceparent` that its spans have, in whichever process.")
    warnings: list[str] = []


class TurnEvent(_Timed):
    turn_id: str
    agent: str
    attempt: int = Field(description="From 1. A new attempt replaces the text of the one before.")


class TurnStarted(TurnEvent):
    type: Literal["turn.started"] = "turn.started"
    message: str
    leads: bool = False
    stop_reason: StopReason | None = Field(None, description="Why this is the leader's last call, where it is.")


class TurnDelta(TurnEvent):
    type: Literal["turn.delta"] = "turn.delta"
    text: str


class _ToolEvent(TurnEvent):
    call: int = Field(description="From 1, within the attempt.")
    tool: str


class ToolStarted(_ToolEvent):
    type: Literal["tool.started"] = "tool.started"
    arguments: str = Field(description="As the model wrote them, up to 2,000 characters.")


class ToolFinished(_ToolEvent):
    type: Literal["tool.finished"] = "tool.finished"
    result: str = Field(description="Up to 2,000 characters.")
    failed: bool


class TurnFinished(TurnEvent):
    type: Literal["turn.finished"] = "turn.finished"
    text: str
    value: JsonValue = Field(None, description="The reply, where it is not text.")
    dispatches: list[PlannedTask] = []
    truncated: bool = False
    question: bool = False
    cached: bool = False
    usage: TurnUsage = TurnUsage()


class TurnFailed(TurnEvent):
    type: Literal["turn.failed"] = "turn.failed"
    error: str
    detail: str
    text: str = Field("", description="What had come so far.")
    usage: TurnUsage = TurnUsage()


class PlanProposed(_Timed):
    type: Literal["plan.proposed"] = "plan.proposed"
    round: int
    dispatches: list[PlannedTask]
    agents: list[str] = Field(description="Those that an edited plan may name.")
    waiting: bool = Field(description="Whether the run waits for a decision.")


class PlanDecided(_Timed):
    type: Literal["plan.decided"] = "plan.decided"
    round: int
    decision: Literal["approve", "reject"]
    dispatches: list[PlannedTask] = Field(description="Those that will be done.")
    feedback: str | None = None


class RunFinished(_Timed, RunView):
    type: Literal["run.finished"] = "run.finished"


TurnEnd = TurnFinished | TurnFailed
Event = (
    RunStarted
    | TurnStarted
    | TurnDelta
    | ToolStarted
    | ToolFinished
    | TurnEnd
    | PlanProposed
    | PlanDecided
    | RunFinished
)

read_event = TypeAdapter[Event](Annotated[Event, Field(discriminator="type")]).validate_json

REFUSED = "budget exceeded"
"""The `error` of a turn that the budget had no room for, and that made no call."""
CANCELLED = "cancelled"
