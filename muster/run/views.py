"""Runs as their caller is shown them: one run, its receipt, lists of runs, and pending entries."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from muster.files.reading import FileInfo
from muster.run.budget import Budget
from muster.security import Role
from muster.usage import Usage

StopReason = Literal["answered", "max_rounds", "repeated", "budget"]


class Status(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    """For a person: no agent can go on until something in `pending` is decided. No process holds it meanwhile."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (Status.RUNNING, Status.WAITING)


class View(BaseModel):
    """A response's body. A field with a default is sent all the same, and the OpenAPI document says so."""

    model_config = ConfigDict(frozen=True, json_schema_serialization_defaults_required=True)


def optional(default: Any, description: str) -> Any:
    """Declare a field that is left out while it has its default. Events of an earlier release lack it too."""
    return Field(default, description=description, exclude_if=lambda value: value == default)


class Tokens(View):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0


class TurnUsage(Tokens):
    cached_tokens: int = 0
    cache_write_tokens: int = optional(0, "The part of `prompt_tokens` that the provider has put into its cache.")
    cost: float = 0
    estimated: bool = False

    @classmethod
    def of(cls, usage: Usage) -> Self:
        cached = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
        return cls(**usage.counts() | cached, cost=usage.cost, estimated=usage.estimated)

    def as_usage(self) -> Usage:
        other = self.total_tokens - self.prompt_tokens - self.completion_tokens
        counts = self.prompt_tokens, self.completion_tokens, self.cached_tokens
        return Usage(*counts, self.cost, self.estimated, other, cache_write_tokens=self.cache_write_tokens)


class RunUsage(View):
    total: Tokens
    agents: dict[str, Tokens]
    cache_hits: int
    cost: float = Field(description="By the models' own or listed prices; 0 where they have none.")
    estimated: bool = Field(description="Whether we counted some tokens, for want of the provider's figure.")


class PlannedTask(View):
    agent: str
    task: str
    id: str | None = optional(None, "In a supervisor's plan.")
    depends_on: tuple[str, ...] = optional((), "Ids of other tasks.")


class FileView(View):
    id: str
    name: str
    media_type: str
    size: int = Field(description="In bytes.")
    warning: str | None = optional(None, "Why agents cannot read it, or all of it.")

    @classmethod
    def of(cls, file: FileInfo) -> Self:
        return cls.model_validate(file, from_attributes=True)


class Artifact(FileView):
    """A file that an agent, or one of its tools, has produced."""

    agent: str


class ClientTool(BaseModel, frozen=True):
    """A tool that the client runs itself. A call of it is a pending entry, which waits for its result."""

    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str = ""
    parameters: dict[str, Any] = Field({"type": "object", "properties": {}}, description="A JSON Schema.")


class Pending(View):
    """Something that a run asks of a person."""

    id: str
    kind: Literal["tool", "question", "plan", "client_tool"]
    agent: str
    turn_id: str
    requested_at: datetime
    tool: str | None = optional(None, "Of a `tool` or a `client_tool`: its name, as the model calls it.")
    arguments: dict[str, Any] | None = optional(None, "Exactly those that the tool is to be called with.")
    parameters: dict[str, Any] | None = optional(None, "Of a `tool`: the JSON Schema that edited arguments must meet.")
    approver_role: Role | None = optional(None, "The role that decides, in place of the run's owner.")
    question: str | None = optional(None, "Of a `question`.")
    options: list[str] = optional([], "Of a `question`: likely answers. Any other is taken too.")
    dispatches: list[PlannedTask] = optional([], "Of a `plan`.")
    round: int | None = optional(None, "Of a `plan`.")

    def decided(self, decision: str, by: str | None = None, **given: Any) -> "Decided":
        """`given` is its `answer`, `result` or `feedback`, or edited `arguments` or `dispatches`."""
        entry = {name: getattr(self, name) for name in Pending.model_fields if name != "parameters"}
        return Decided.model_validate(
            {"decided_at": datetime.now(UTC)} | entry | given | {"decision": decision, "decided_by": by}
        )


class Decided(Pending):
    """A pending entry with its outcome, and with any edits."""

    decision: Literal["approve", "reject", "answer", "withdraw"] = Field(
        description="The run withdraws an entry that a new message has overtaken, or whose call has ended."
    )
    answer: str | None = optional(None, "To a question.")
    result: str | None = optional(None, "Of a `client_tool`.")
    feedback: str | None = optional(None, "For the agent.")
    decided_by: str | None = Field(description="The caller, as `source:name`. Null where the run has withdrawn it.")
    decided_at: datetime


class Steering(View):
    """A message that the user has added while the run was under way."""

    id: str
    message: str


class ToolCallView(View):
    tool: str
    arguments: str
    result: str | None = Field(None, description="Null while it runs, and where its turn ended first.")
    failed: bool = False
    interrupted: bool = optional(False, "It was in flight when the turn was interrupted, and was not made again.")


class ProviderWait(View):
    reason: str
    retry_at: datetime


class Summarised(View):
    jobs: int = Field(description="How many of the conversation's jobs, from its first, the summary stands for.")


class TurnLabels(View):
    """What a turn is for, within its run."""

    part: str | None = optional(None, "Such as `lead`, `plan`, `task`, `proposal`, `vote` or `judge`.")
    round: int | None = optional(None, "From 1. A task has the round of its plan.")
    task_id: str | None = optional(
        None, "A supervisor's id for the task. Under `leader`, its place in the plan, from 1."
    )
    parent: str | None = optional(None, "In a team that works as a teammate: the id of that teammate's turn.")
    reused: bool = optional(False, "It was taken over from the run that this one retries, and cost nothing.")


class TurnView(TurnLabels):
    turn_id: str
    agent: str
    attempt: int
    status: Literal["running", "succeeded", "failed", "cancelled"]
    leads: bool
    message: str
    text: str
    partial: bool = Field(description="Whether `text` is only what had come so far, and no answer.")
    truncated: bool = Field(False, description="Whether it ends at the model's length limit.")
    question: bool = Field(False, description="Whether the agent asks instead of answering.")
    dispatches: list[PlannedTask] = []
    tool_calls: list[ToolCallView] = []
    error: str | None = None
    detail: str | None = None
    usage: TurnUsage = TurnUsage()
    waiting: ProviderWait | None = optional(None, "While the turn waits for its model's provider.")
    summarised: Summarised | None = optional(None, "The turn has summarised earlier jobs. Its `usage` includes that.")


class Winner(View):
    """Whose answer is the run's, and why."""

    agent: str | None = Field(description="Null where the answer joins those of several agents.")
    decided_by: str = Field(description="`vote`, or the `part` of the turn that gave the answer.")
    reason: str
    votes: dict[str, int] = optional({}, "Under `consensus`: the tally.")
    unreadable_votes: list[str] = optional([], "Under `consensus`: the agents whose vote named no candidate.")


class TaskNotRun(View):
    round: int
    task_id: str
    agent: str
    task: str
    reason: str


class RunBudget(Budget, View):
    model_config = ConfigDict(extra="ignore")

    spent: str | None = Field(None, description="The limit that was reached, such as `max_calls`.")


class Conclusion(View):
    """How a run has ended or, with an unfinished status, how it stands."""

    status: Status
    stop_reason: StopReason | None = None
    final: str | None = Field(None, description="The answer. Only a run that has succeeded has one.")
    output: Any = Field(None, description="With an `output_schema`: the answer as a value. `final` is its JSON.")
    error: str | None = Field(None, description="Why it has none, as a phrase that stays the same between versions.")
    detail: str | None = None
    warnings: list[str] = []
    winner: Winner | None = optional(None, "Of a run that has succeeded.")


class RunView(Conclusion):
    run_id: str
    strategy: str
    thread_ids: dict[str, str]
    usage: RunUsage
    turns: list[TurnView]
    plan: list[PlannedTask] | None = Field(description="The latest one, with the edits that it was approved with.")
    round: int = Field(description="How many plans there have been.")
    created_at: datetime
    ended_at: datetime | None
    message: str = Field("", description="The question.")
    conversation_id: str = Field(
        "", description="Runs on the same threads share it, as do those that continue each other."
    )
    metadata: dict[str, str] = {}
    budget: RunBudget = Field(RunBudget(), description="The one in force.")
    retry_of: str | None = None
    pending: list[Pending] = Field([], description="What waits for a person.")
    artifacts: list[Artifact] = Field([], description="Download each from `/api/files/{id}/content`.")
    files: list[FileView] = optional([], "Those that came with its question.")
    decisions: list[Decided] = optional([], "What was pending, with who decided and when.")
    messages: list[Steering] = optional([], "What the user has added since the question.")
    tasks_not_run: list[TaskNotRun] = optional(
        [], "Tasks that were planned and will not be done, each with the reason."
    )


class RunSummary(View):
    run_id: str
    status: Status
    stop_reason: StopReason | None = None
    strategy: str
    team: str | None = None
    message: str = Field(description="Its first 200 characters.")
    thread_ids: dict[str, str]
    created_at: datetime
    ended_at: datetime | None = None
    conversation_id: str = ""
    retry_of: str | None = None
    has_warnings: bool = optional(False, "Whether it has ended with `warnings`.")


class RunPage(View):
    runs: list[RunSummary]
    next_cursor: str | None = Field(description="The `cursor` for the next page, where there is one.")


class RunReceipt(View):
    run_id: str
    thread_ids: dict[str, str] = Field(description="Send these with another message to continue the conversation.")


class Conversation(View):
    conversation_id: str
    message: str = Field(description="The first 200 characters of its first question.")
    created_at: datetime
    runs: int = Field(description="How many it has.")
    last_run: RunSummary


class ConversationPage(View):
    conversations: list[Conversation]
    next_cursor: str | None = Field(description="The `cursor` for the next page, where there is one.")


class RunPending(Pending):
    run_id: str


class RunDecided(Decided):
    run_id: str
    warnings: list[str] = Field([], description="About fields of the decision that were ignored.")


class PendingPage(View):
    pending: list[RunPending]
    next_cursor: str | None = Field(description="The `cursor` for the next page, where there is one.")
