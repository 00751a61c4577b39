"""Messages as clients write them, in LangChain's spelling or OpenAI's."""

import uuid
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from app.adapters.http.schemas import Body, Name
from app.upstream.messages import ThreadMessage

_TYPES_OF_ROLES = {"user": "human", "assistant": "ai", "developer": "system"}


def _as_type(role: Any) -> Any:
    return _TYPES_OF_ROLES.get(role, role) if isinstance(role, str) else role


class TextPart(Body):
    type: Literal["text"]
    text: str


class ToolCall(Body):
    id: str
    name: str
    args: dict[str, Any]


class Message(Body):
    type: Annotated[Literal["human", "ai", "system", "tool"], BeforeValidator(_as_type)] = Field(
        validation_alias=AliasChoices("type", "role")
    )
    content: str | list[TextPart] = Field(description="Text only.")
    id: Name = Field(default_factory=lambda: str(uuid.uuid4()), description="A thread holds an id only once.")
    name: str | None = None
    additional_kwargs: dict[str, Any] = {}
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class Messages(Body):
    messages: list[Message] = Field(max_length=10_000)

    def for_thread(self) -> list[ThreadMessage]:
        """Of two messages with one id, the first."""
        by_id: dict[str, ThreadMessage] = {}
        for message in self.messages:
            by_id.setdefault(message.id, message.model_dump(exclude_none=True))
        return list(by_id.values())
