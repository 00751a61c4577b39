"""What the chat routes answer."""

from typing import Any, Literal, Self

from pydantic import Field

from app.errors import GatewayError
from app.runs.requests import UnknownTeam
from muster.run.views import Artifact, RunView, StopReason, Tokens, View, optional

FinishReason = Literal["stop", "length"]

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ChatModel(View):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "muster"
    description: str


class ChatModelList(View):
    object: Literal["list"] = "list"
    data: list[ChatModel]


class ChatRun(View):
    """What OpenAI's shape has no place for."""

    run_id: str
    stop_reason: StopReason | None
    warnings: list[str]
    cost: float
    artifacts: list[Artifact] = optional([], "Download each from `/api/files/{id}/content`.")

    @classmethod
    def of(cls, run: RunView) -> Self:
        told = {name: getattr(run, name) for name in ("run_id", "stop_reason", "warnings", "artifacts")}
        return cls(**told, cost=run.usage.cost)


class ChatReply(View):
    role: Literal["assistant"] = "assistant"
    content: str = Field(description="The final answer alone, or a question for the user.")
    reasoning_content: str = Field(description="What the team did on the way.")


class ChatChoice(View):
    index: int = 0
    message: ChatReply
    finish_reason: FinishReason


class CompletionBase(View):
    id: str
    created: int
    model: str


class ChatCompletion(CompletionBase):
    object: Literal["chat.completion"] = "chat.completion"
    choices: list[ChatChoice]
    usage: Tokens
    muster: ChatRun


class ChatDelta(View):
    role: Literal["assistant"] | None = Field(None, exclude_if=lambda value: value is None)
    content: str | None = None
    reasoning_content: str | None = None


class ChatChunkChoice(View):
    index: int = 0
    delta: ChatDelta
    finish_reason: FinishReason | None = None


class ChatChunk(CompletionBase):
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    choices: list[ChatChunkChoice]
    usage: Tokens | None = None
    muster: ChatRun | None = Field(None, exclude_if=lambda value: value is None)


class TeamResponse(View, extra="allow"):
    """OpenAI's `Response`. Its `output` has the team's work as reasoning, and then the answer as a message."""

    id: str
    object: Literal["response"] = "response"
    status: Literal["in_progress", "completed", "incomplete", "failed", "cancelled"]
    model: str
    output: list[dict[str, Any]]
    muster: ChatRun


class TeamResponseEvent(View, extra="allow"):
    """One of OpenAI's streaming events."""

    type: str
    sequence_number: int


class ChatProblem(View):
    message: str
    type: str
    param: str | None
    code: str


class ChatError(View):
    error: ChatProblem

    @classmethod
    def of(cls, error: GatewayError) -> Self:
        kind = _ERROR_TYPES.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
        code, param = error.phrase.replace(" ", "_"), None
        if isinstance(error, UnknownTeam):
            code, param = "model_not_found", "model"
        return cls(error=ChatProblem(message=str(error), type=kind, param=param, code=code))
