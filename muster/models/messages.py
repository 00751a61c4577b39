"""What goes to a model and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal

from muster.models.usage import Usage


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON schema."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """As the model wrote them, which need not be valid JSON."""
    extra_content: Any = None
    """Opaque data that Gemini wants back with the call."""


class Keep(Enum):
    """How a message fares when the history outgrows the model's window."""

    ALWAYS = auto()
    IN_PART = auto()
    """Something that the answer depends on: shortened rather than dropped."""
    WHILE_ROOM = auto()
    LEAST = auto()
    """Something merely overheard, which goes first."""


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    reasoning: str = ""
    keep: Keep = Keep.WHILE_ROOM
    given: Mapping[str, Any] | None = None
    """The message as a user of the library wrote it, with whatever else it holds."""
    tool: str = ""
    """This and `failed` describe a tool's result, for listeners."""
    failed: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Message":
        """From the chat-completions form."""
        return cls(given["role"], str(given.get("content") or ""), given=given)


@dataclass(frozen=True, slots=True)
class Reply:
    """One model call's whole answer. It has text or tool calls: an empty answer is an error."""

    message: Message
    usage: Usage
    truncated: bool = False
    """Whether the model stopped at its length limit."""
    cached: bool = False
    """Whether it came from a cache, and so cost nothing."""


class Listener:
    """Hears an answer being made. Every method does nothing until overridden."""

    async def accepted(self) -> None:
        """The backend has taken the request. Called before any text, and again for each later call."""

    def wrote(self, text: str, reasoning: str) -> None:
        """More of the current message has arrived."""

    def spent(self, usage: Usage) -> None:
        """A model call has ended: with an answer, by failing, or by being cancelled."""

    def added(self, message: Message, reply: Reply | None = None) -> None:
        """A message is complete. `reply` is given where a model wrote it."""
