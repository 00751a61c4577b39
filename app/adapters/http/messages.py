"""Messages as clients write them, in LangChain's spelling or OpenAI's."""

import uuid
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from app.bodies import Body, Name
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
