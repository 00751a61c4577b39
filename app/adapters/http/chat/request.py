"""A chat request, and the run that it asks for."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from app.bodies import Body, Name
from app.runs.requests import MAX_HISTORY, RunRequest
from muster.run.events import Said

_ROLES = {"developer": "system", "tool": "user", "function": "user"}


def _text_only(kind: str) -> str:
    if kind != "text":
        raise ValueError(f"A team takes text only, and this part is {kind[:40]!r}. Leave it out")
    return kind


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class ChatPart(Body):
    type: Annotated[str, AfterValidator(_text_only)] = Field(description="`text`. Any other is refused.")
    text: str = ""


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[list[ChatPart], BeforeValidator(_as_parts, json_schema_input_type=str | list[ChatPart])] = []

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content)


class ChatStreamOptions(Body):
    include_usage: bool = False


class ChatFormat(Body):
    type: str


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
        if self.response_format.type != "text":
            raise ValueError("A team answers in text. Leave response_format out, and ask for JSON in the message")
        if self.tool_choice not in ("auto", "none"):
            raise ValueError("A team calls only its own tools. Leave tool_choice out")
        return self

    def run_request(self) -> RunRequest:
        *earlier, question = self.messages
        said = ({"role": _ROLES.get(each.role, each.role), "content": each.text} for each in earlier if each.text)
        return RunRequest(team=self.model, message=question.text, history=list(map(Said.model_validate, said)))
