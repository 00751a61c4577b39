"""A run as its caller is shown it."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from app.bodies import View
from app.errors import Conflict, OverBudget, UpstreamError
from app.store.runs import Status
from muster.models.usage import Usage

StopReason = Literal["answered", "max_rounds", "repeated", "budget"]


class Tokens(View):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0


class TurnUsage(Tokens):
    cached_tokens: int = 0
    cost: float = 0
    estimated: bool = False

    @classmethod
    def of(cls, usage: Usage) -> Self:
        return cls(**usage.counts(), cached_tokens=usage.cached_tokens, cost=usage.cost, estimated=usage.estimated)

    def as_usage(self) -> Usage:
        other = self.total_tokens - self.prompt_tokens - self.completion_tokens
        return Usage(self.prompt_tokens, self.completion_tokens, self.cached_tokens, self.cost, self.estimated, other)


class RunUsage(View):
    total: Tokens
    agents: dict[str, Tokens]
    cache_hits: int
    cost: float = Field(description="By the models' `price`; 0 where they have none.")
    estimated: bool = Field(description="Whether we counted some tokens, for want of the provider's figure.")


class PlannedTask(View):
    agent: str
    task: str
    id: str | None = Field(None, description="In a supervisor's plan.", exclude_if=lambda value: value is None)
    depends_on: tuple[str, ...] = Field((), description="Ids of other tasks.", exclude_if=lambda value: not value)


class ToolCallView(View):
    tool: str
    arguments: str
    result: str | None = Field(None, description="Null while it runs, and where its turn ended first.")
    failed: bool = False


class TurnView(View):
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


class Conclusion(View):
    """How a run has ended or, with an unfinished status, how it stands."""

    status: Status
    stop_reason: StopReason | None = None
    final: str | None = Field(None, description="The answer. Only a run that has succeeded has one.")
    error: str | None = Field(None, description="Why it has none, as a phrase that stays the same between versions.")
    detail: str | None = None
    warnings: list[str] = []

    @property
    def http_status(self) -> int:
        """For a client that has waited for the end."""
        if self.status is Status.FAILED:
            return OverBudget.status if self.stop_reason == "budget" else UpstreamError.status
        return 200 if self.status is Status.SUCCEEDED else Conflict.status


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


class RunPage(View):
    runs: list[RunSummary]
    next_cursor: str | None = Field(description="The `cursor` for the next page, where there is one.")


class RunReceipt(View):
    run_id: str
    thread_ids: dict[str, str] = Field(description="Send these with another message to continue the conversation.")
