"""Messages as clients write them, in LangChain's spelling or OpenAI's, and the frames that streams carry.

The frames' models are only for the OpenAPI document, as frames are relayed as bytes.
"""

import uuid
from typing import Annotated, Any, Literal, NotRequired

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    model_validator,
    with_config,
)
from typing_extensions import TypeAliasType, TypedDict

from app.bodies import Body, Name
from muster.run.events import LogEvent
from muster.run.views import Artifact
from muster.teams.messages import ThreadMessage, as_type


class TextPart(Body):
    type: Literal["text"]
    text: str


class ToolCall(Body):
    id: str
    name: str
    args: dict[str, Any]


class Message(Body):
    type: Annotated[Literal["human", "ai", "system", "tool"], BeforeValidator(as_type)] = Field(
        validation_alias=AliasChoices("type", "role")
    )
    content: str | list[TextPart] = Field(description="Text only.")
    id: Name = Field(default_factory=lambda: str(uuid.uuid4()), description="A thread holds an id only once.")
    name: str | None = None
    additional_kwargs: dict[str, Any] = {}
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _answers_a_call(self) -> "Message":
        # DeerFlow would store it, and then fail every turn on that thread.
        if self.type == "tool" and not self.tool_call_id:
            raise ValueError("A tool message needs the tool_call_id that it answers")
        return self


class Messages(Body):
    messages: list[Message] = Field(max_length=10_000)

    def for_thread(self) -> list[ThreadMessage]:
        """Of two messages with one id, the first."""
        by_id: dict[str, ThreadMessage] = {}
        for message in self.messages:
            by_id.setdefault(message.id, message.model_dump(exclude_none=True))
        return list(by_id.values())


@with_config(ConfigDict(extra="allow"))
class ThreadMessageView(TypedDict):
    """In LangChain's shape. An upstream adds fields of its own."""

    type: Annotated[str, Field(description="`human`, `ai`, `system` or `tool`; in a stream also `AIMessageChunk`.")]
    content: str | list[JsonValue]
    id: str | None
    name: NotRequired[str | None]
    additional_kwargs: NotRequired[Annotated[dict[str, Any], Field(description="A notice has `kind` and `sender`.")]]
    tool_calls: NotRequired[list[dict[str, Any]]]
    tool_call_id: NotRequired[str | None]


class MetadataFrameData(BaseModel):
    run_id: str


class ValuesFrameData(BaseModel):
    messages: list[ThreadMessageView] = []


class ErrorFrameData(TypedDict):
    error: str
    message: str


class LastFrameData(TypedDict):
    status: Annotated[
        list[tuple[str, str]] | str,
        Field(description="A leader's `[agent, task]` pairs, empty where it has answered. Or a specialist's status."),
    ]
    stopped_on: NotRequired[str]
    question: NotRequired[str]
    truncated: NotRequired[bool]
    artifacts: NotRequired[list[Artifact]]
    warnings: NotRequired[Annotated[list[str], Field(description="Only in a conversation that has files.")]]


class MetadataFrame(BaseModel):
    event: Literal["metadata"]
    data: MetadataFrameData


class MessagesFrame(BaseModel):
    event: Literal["messages"]
    data: tuple[ThreadMessageView, dict[str, Any]]


class ValuesFrame(BaseModel):
    event: Literal["values"]
    data: ValuesFrameData


class EndFrame(BaseModel):
    event: Literal["end"]
    data: JsonValue


class ErrorFrame(BaseModel):
    """Ends a stream that has failed."""

    event: Literal["error"]
    data: ErrorFrameData


class LastFrame(BaseModel):
    """Ends a team member's turn that went well. It has no `event` line, which SSE takes for `message`."""

    event: Literal["message"]
    data: LastFrameData


_Frame = MetadataFrame | MessagesFrame | ValuesFrame | EndFrame | ErrorFrame | LastFrame

TurnFrame = TypeAliasType("TurnFrame", Annotated[_Frame, Field(discriminator="event")])
RunEvent = TypeAliasType("RunEvent", Annotated[LogEvent, Field(discriminator="type")])
