"""A run as its caller is shown it."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from muster.run.budget import Budget
from muster.usage import Usage

StopReason = Literal["answered", "max_rounds", "repeated", "budget"]


class Status(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    """For a decision on its plan. No process holds it meanwhile."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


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


class ToolCallView(View):
    tool: str
    arguments: str
    result: str | None = Field(None, description="Null while it runs, and where its turn ended first.")
    failed: bool = False
    interrupted: bool = optional(False, "It was in flight when the turn was interrupted, and was not made again.")


class ProviderWait(View):
    reason: str
    retry_at: datetime


class TurnLabels(View):
    """What a turn is for, within its run."""

    part: str | None = optional(None, "Such as `lead`, `plan`, `task`, `proposal`, `vote` or `judge`.")
    round: int | None = optional(None, "From 1. A task has the round of its plan.")
    task_id: str | None = optional(
        None, "A supervisor's id for the task. Under `leader`, its place in the plan, from 1."
    )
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
    tasks_not_run: list[TaskNotRun] = optional(
        [], "Tasks that were planned and will not be done, each with the reason."
    )
