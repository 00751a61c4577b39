"""The events of a run. Every stream and protocol is an encoding of these.

The events in `LogEvent` are stored as they are sent, so fields may be added to them but never changed or removed.
"""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field, TypeAdapter

from muster.messages import Message, Reply
from muster.run.budget import TIMEOUT, Budget
from muster.run.views import (
    Artifact,
    ClientTool,
    Decided,
    FileView,
    Pending,
    PlannedTask,
    ProviderWait,
    RunView,
    Steering,
    StopReason,
    Summarised,
    TurnLabels,
    TurnUsage,
    View,
    optional,
)


def now() -> datetime:
    """Return the time of day from `time.time`, the clock that budgets, queues and heartbeats read too."""
    return datetime.fromtimestamp(time.time(), UTC)


class _Timed(View):
    at: datetime = Field(default_factory=now)


class Said(BaseModel, frozen=True):
    """One message of a conversation that was held elsewhere."""

    role: Literal["system", "user", "assistant"]
    content: str


class RunStarted(_Timed):
    """The first event of a run. It holds the whole request, so that any process can resume the run."""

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
    trace: dict[str, str] = Field({}, description="The `traceparent` of the run's spans, in every process.")
    warnings: list[str] = []
    conversation_id: str = optional("", "Runs on the same threads share it, as do those that continue each other.")
    continues: str | None = optional(None, "The run whose conversation this one continues.")
    retry_of: str | None = optional(None, "The run that this one retries.")
    metadata: dict[str, str] = optional({}, "As the request gave it.")
    language: str | None = optional(None, "The language of the run's notices. Default: the config's.")
    files: list[FileView] = optional([], "The files that came with the question.")
    output_schema: dict[str, Any] | None = optional(None, "The JSON Schema of its answer.")
    ask_user: bool = optional(False, "Whether its agents may put questions to the user.")
    client_tools: list[ClientTool] = optional([], "Tools that its agents may ask the client to run.")
    webhook: str | None = optional(None, "The name of the configured webhook that is notified about the run.")
    stream_answer: bool = optional(False, "Whether its leader is told that the user reads its text as it comes.")


class TurnEvent(_Timed):
    """The fields that all events of a turn share."""

    turn_id: str
    agent: str
    attempt: int = Field(description="From 1. A new attempt replaces the text of the one before.")


class TurnStarted(TurnEvent, TurnLabels):
    """An attempt at a turn has begun."""

    type: Literal["turn.started"] = "turn.started"
    message: str
    leads: bool = False
    stop_reason: StopReason | None = Field(None, description="Why this is the leader's last call, where it is.")
    limit: str | None = optional(None, "The limit of the budget that makes this the leader's last call.")
    key: str = optional("", "Names the turn by what it is for. It is the same in every attempt, and in a retry.")
    refused: bool = optional(False, "The budget has no room for it, so it fails without a call.")
    resumed: bool = optional(False, "It has waited for a person. This attempt shows its earlier text and calls again.")

    @property
    def scope(self) -> str:
        """The key of the enclosing turn, in a team that works as a teammate. Empty in the run's own team."""
        return self.key.rpartition(NESTED)[0]


class TurnDelta(TurnEvent):
    """More of a turn's text, or a change in its status."""

    type: Literal["turn.delta"] = "turn.delta"
    text: str
    waiting: ProviderWait | None = optional(None, "With empty `text`: the turn waits for its model's provider.")
    summarised: Summarised | None = optional(None, "With empty `text`: earlier jobs have outgrown the model's window.")


class _ToolEvent(TurnEvent):
    call: int = Field(description="From 1, within the attempt.")
    tool: str
    call_id: str = Field("", exclude=True)
    """The provider's id for the call."""


class ToolStarted(_ToolEvent):
    type: Literal["tool.started"] = "tool.started"
    arguments: str = Field(description="As the model wrote them, up to 2,000 characters.")


class ToolFinished(_ToolEvent):
    type: Literal["tool.finished"] = "tool.finished"
    result: str = Field(description="Up to 2,000 characters.")
    failed: bool
    interrupted: bool = optional(False, "It was in flight when the turn was interrupted, and was not made again.")
    artifacts: list[Artifact] = optional([], "The files that it has produced.")


class TurnFinished(TurnEvent):
    """A turn has ended with an answer."""

    type: Literal["turn.finished"] = "turn.finished"
    text: str
    value: Any = Field(None, description="The reply, where it is not text.")
    dispatches: list[PlannedTask] = []
    truncated: bool = False
    question: bool = False
    cached: bool = False
    limit: str | None = optional(None, "The limit of the budget that ended its rounds of tools.")
    warnings: tuple[str, ...] = optional((), "Problems with the answer, such as tools that could not be reached.")
    heard: int = optional(0, "How many of the run's `messages` the agent had seen when it answered.")
    artifacts: list[Artifact] = optional([], "The files that an agent on a remote upstream has presented.")
    usage: TurnUsage = TurnUsage()


class TurnFailed(TurnEvent):
    """A turn has ended without an answer."""

    type: Literal["turn.failed"] = "turn.failed"
    error: str
    detail: str
    text: str = Field("", description="The text that was written before the failure.")
    limit: str | None = optional(None, "The limit of the budget that refused or stopped it.")
    usage: TurnUsage = TurnUsage()

    @property
    def summary(self) -> str:
        """The error as the library reports it: one word where a limit has stopped the turn."""
        return {OUT_OF_TIME: TIMEOUT, REFUSED: REFUSED}.get(self.error, self.detail)


class PlanProposed(_Timed):
    """A leader or a supervisor has made a plan."""

    type: Literal["plan.proposed"] = "plan.proposed"
    round: int
    dispatches: list[PlannedTask]
    agents: list[str] = Field(description="The agents that an edited plan may name.")
    waiting: bool = Field(description="Whether the run waits for a decision.")


class PlanDecided(_Timed):
    """A plan has been approved, perhaps with edits, or rejected."""

    type: Literal["plan.decided"] = "plan.decided"
    round: int
    decision: Literal["approve", "reject"]
    dispatches: list[PlannedTask] = Field(description="The tasks that will be carried out.")
    feedback: str | None = None
    warnings: list[str] = optional([], "About fields of the decision that were ignored.")
    decided_by: str | None = optional(None, "The caller, as `source:name`.")


class InputRequested(_Timed, Pending):
    """A tool call waits for approval, or a question for its answer."""

    type: Literal["input.requested"] = "input.requested"


class InputReceived(_Timed, Decided):
    """A pending tool call or question has been decided or withdrawn."""

    type: Literal["input.received"] = "input.received"
    warnings: list[str] = optional([], "About fields of the decision that were ignored.")


class MessageReceived(_Timed, Steering):
    """The user has added a message to the run."""

    type: Literal["message.received"] = "message.received"


class RunFinished(_Timed, RunView):
    """The last event of a run. It holds the run's final state."""

    type: Literal["run.finished"] = "run.finished"


@dataclass(frozen=True, slots=True)
class TextChunk:
    """A piece of a reply, as it arrives. The event log joins chunks into `turn.delta` events."""

    turn_id: str
    message_id: str
    text: str
    thinking: str = ""


@dataclass(frozen=True, slots=True)
class MessageAdded:
    """A reply or a tool's result is complete. `reply` is given where a model wrote the message."""

    turn_id: str
    message: Message
    reply: Reply | None = None


TurnEnd = TurnFinished | TurnFailed
Input = InputReceived | MessageReceived
"""What a person may send while the run is running."""
LogEvent = (
    RunStarted
    | TurnStarted
    | TurnDelta
    | ToolStarted
    | ToolFinished
    | TurnEnd
    | PlanProposed
    | PlanDecided
    | InputRequested
    | InputReceived
    | MessageReceived
    | RunFinished
)

Event = LogEvent | TextChunk | MessageAdded
EVENT_TYPES = frozenset(kind.model_fields["type"].default for kind in get_args(LogEvent))
read_event = TypeAdapter[LogEvent](Annotated[LogEvent, Field(discriminator="type")]).validate_json

NESTED = ">"
"""Joins the key of a teammate that is a team, and the key of a turn within it."""
REFUSED = "budget exceeded"
"""The `error` of a turn that the budget refused before it made any call."""
OUT_OF_TIME = "out of time"
CANCELLED = "cancelled"
UPSTREAM_ERROR = "upstream error"
INVALID_OUTPUT = "invalid output"
REVISION = "revision"
"""The `part` of a turn that writes the answer again, for its schema or for a new message."""
TASK = "task"
"""The `part` of a turn that does a task of a plan."""
