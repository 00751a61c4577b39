"""What streams carry, for the OpenAPI document. Frames are relayed as bytes, and never built from these."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field, JsonValue, with_config
from typing_extensions import TypeAliasType, TypedDict

from muster.run.events import LogEvent
from muster.run.views import Artifact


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
