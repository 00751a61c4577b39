"""What a server answers about runs, besides a run itself: its receipt, lists, and pending entries."""

from datetime import datetime

from pydantic import Field

from muster.run.views import Decided, Pending, Status, StopReason, View, optional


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
