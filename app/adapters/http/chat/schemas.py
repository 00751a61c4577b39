"""The request and response bodies of the chat routes."""

import asyncio
import base64
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from app.bodies import Body, Name
from app.errors import BadRequest, GatewayError, NotFound
from app.files import FileService
from app.runs.requests import MAX_HISTORY, RunRequest, UnknownTeam
from muster.files.reading import suffix_for
from muster.files.store import MAX_FILES, File
from muster.run.budget import Budget
from muster.run.views import Artifact, RunView, StopReason, Tokens, View, optional
from muster.strategies.leader import LEADER
from muster.validation import validated

_ROLES = {"developer": "system", "tool": "user", "function": "user"}
_ONLY_FILES = "See the attached files."
_CHORE = re.compile(r"\s*### Task:\s.{0,4000}?### Chat History:\s*<chat_history>", re.S)
"""How Open WebUI asks the chat's own model for a title, tags, follow-up questions or search terms."""
_ONE_CALL = {"strategy": LEADER, "budget": Budget(max_calls=1), "ask_user": False, "webhook": None}
"""That leaves a leader only its last call, in which it hands out nothing."""

FinishReason = Literal["stop", "length"]

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class ChatImage(Body):
    url: str = Field(description="A `data:` URL. Muster fetches no address.")


class ChatFile(Body):
    file_id: Name | None = Field(None, description="From `POST /api/files`.")
    file_data: str = Field("", description="Its content in Base64, or as a `data:` URL.")
    filename: str = ""


class ChatPart(Body):
    type: str = Field(description="`text`, `image_url` or `file`.")
    text: str = ""
    image_url: Annotated[
        ChatImage | None, BeforeValidator(lambda url: {"url": url} if isinstance(url, str) else url)
    ] = None
    file: ChatFile = ChatFile()

    def inline_file(self) -> File:
        """Raises `BadRequest` unless the part holds one."""
        if self.type not in ("image_url", "file"):
            raise BadRequest(f"A team takes text, images and files, and this part is {self.type[:40]!r}. Leave it out.")
        given = self.image_url.url if self.image_url else self.file.file_data
        head, _, data = given.rpartition(",")
        is_data_url = head.startswith("data:") and head.endswith(";base64")
        try:
            if not (is_data_url or (data and not head and self.type == "file")):
                raise ValueError
            content = base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise BadRequest("Send an image or a file as a data: URL in Base64. Muster fetches no address.") from None
        suffix = suffix_for(head.removeprefix("data:").partition(";")[0])
        return File(self.file.filename or f"{self.type.removesuffix('_url')}{suffix}", content)


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[list[ChatPart], BeforeValidator(_as_parts, json_schema_input_type=str | list[ChatPart])] = []

    @property
    def text(self) -> str:
        text = "\n".join(part.text for part in self.content if part.type == "text")
        return _ONLY_FILES if not text.strip() and any(part.type != "text" for part in self.content) else text


class ChatStreamOptions(Body):
    include_usage: bool = False


class ChatSchema(Body):
    schema_: dict[str, Any] = Field(alias="schema")


class ChatFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: ChatSchema | None = None

    @property
    def output_schema(self) -> dict[str, Any] | None:
        if self.type == "json_schema" and self.json_schema:
            return self.json_schema.schema_
        return {"type": "object"} if self.type == "json_object" else None


class ChatRequest(Body):
    """Options for a single model, such as `temperature`, `max_tokens` and `tools`, are ignored."""

    model: Name = Field(description="A team's name, from `GET /v1/models`.")
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_HISTORY, description="The last is the question.")
    stream: bool = False
    stream_options: ChatStreamOptions = ChatStreamOptions()
    n: int = Field(1, ge=1, le=1)
    response_format: ChatFormat = ChatFormat(type="text")
    tool_choice: str | dict[str, Any] = "auto"

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        if self.messages[-1].role != "user" or not self.messages[-1].text.strip():
            raise ValueError("The last of `messages` must be the user's, and have text")
        if self.response_format.type == "json_schema" and not self.response_format.json_schema:
            raise ValueError("response_format has no json_schema. Give one, with its `schema`")
        if self.tool_choice not in ("auto", "none"):
            raise ValueError("A team calls only its own tools. Leave tool_choice out")
        return self

    async def stored_files(self, files: FileService, owner: str) -> tuple[list[str], list[str]]:
        """Store the latest files in the messages. Return their ids, and a warning for each earlier one that fails."""
        parts = [(part, each) for each in self.messages for part in each.content if part.type != "text"]
        ids, warnings = [], []
        for part, message in parts[-MAX_FILES:]:
            try:
                if part.file.file_id:
                    [file] = await files.find(owner, [part.file.file_id])
                else:
                    file = await files.upload_once(owner, await asyncio.to_thread(part.inline_file))
                ids.append(file.id)
            except (BadRequest, NotFound) as refusal:
                if message is self.messages[-1]:
                    raise
                warnings.append(f"A file of an earlier message was left out. {refusal}")
        return ids, warnings

    def run_request(self, **fields: Any) -> RunRequest:
        *earlier, question = self.messages
        said = ({"role": _ROLES.get(each.role, each.role), "content": each.text} for each in earlier if each.text)
        asked = {"team": self.model, "message": question.text}
        more = {"history": list(said), "output_schema": self.response_format.output_schema}
        request = validated(RunRequest, asked | more | fields, BadRequest)
        if _CHORE.match(question.text) and all(each.role == "system" for each in earlier):
            return request.model_copy(update=_ONE_CALL | {"output_schema": request.output_schema})
        return request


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
