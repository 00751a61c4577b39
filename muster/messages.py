"""Messages, as a model is sent them and as it replies. Each is a role and a sequence of typed parts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal

from muster.usage import Usage
from muster.validation import read_models_json

Role = Literal["system", "user", "assistant", "tool"]

ORCHESTRATION = "agent_orchestration"
"""The name of a leader's skill, of its tool, and of its fenced block. It is the same on every upstream."""
ASK_USER = "ask_user"
"""The name of the tool with which an agent asks the user."""
INTERRUPTED_CALL = "This call was interrupted, and has no result. It may have acted: check before you repeat it."
"""What a model is told in place of the result of a tool call that was in flight when its turn stopped."""


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class Thinking:
    """A model's reasoning, which is not part of its answer."""

    text: str
    type: Literal["thinking"] = "thinking"


@dataclass(frozen=True, slots=True)
class ToolCallPart:
    """A model's request to call a tool."""

    id: str
    name: str
    arguments: str
    """As the model wrote them, which need not be valid JSON."""
    extra_content: Any = None
    """Opaque data that Gemini wants back with the call."""
    type: Literal["tool_call"] = "tool_call"

    def read_arguments(self) -> Any:
        """Return the arguments, also where they are encoded twice, and `{}` for none. Raises `ValueError`."""
        value = read_models_json(self.arguments.strip() or "{}")
        if isinstance(value, str) and value.lstrip()[:1] in ("{", ""):
            value = read_models_json(value.strip() or "{}")
        return {} if value is None else value


@dataclass(frozen=True, slots=True)
class ToolResult:
    """Marks a message as the result of a call. The result itself is in the message's other parts."""

    call_id: str
    tool: str = ""
    failed: bool = False
    type: Literal["tool_result"] = "tool_result"


@dataclass(frozen=True, slots=True)
class Image:
    url: str
    """A `data:` URL, or an address that the provider can fetch."""
    type: Literal["image"] = "image"


@dataclass(frozen=True, slots=True)
class Attachment:
    """Names a file of the conversation. If that is an image, it is fetched for each model that can see it."""

    file_id: str
    is_new: bool = False
    """Whether the tool call that this message answers has produced it."""
    type: Literal["attachment"] = "attachment"


@dataclass(frozen=True, slots=True)
class ProviderState:
    """What a server wants back with its own reply, such as the signature of its thinking. No other server gets it."""

    server: str
    data: Any
    type: Literal["provider_state"] = "provider_state"


Part = Text | Image | Attachment | Thinking | ToolCallPart | ToolResult | ProviderState


class TrimPriority(StrEnum):
    """How a message is treated when the history outgrows the model's context window.

    The values are stored with a run's steps, so they must not change.
    """

    ALWAYS = "always"
    """It is never shortened or dropped."""
    LAST = "last"
    """The user's own words, which are cut only after everything else."""
    SHORTEN = "in part"
    """The answer depends on it, so it is shortened rather than dropped."""
    NORMAL = "while room"
    """It is kept for as long as there is room."""
    DROP_FIRST = "least"
    """Background, such as a notice about a teammate, which is dropped first."""


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a conversation, independent of any provider's wire format."""

    role: Role
    parts: tuple[Part, ...]
    keep: TrimPriority = TrimPriority.NORMAL
    id: str = ""
    """Its id in a thread. Empty for a message that no thread holds."""
    given: Mapping[str, Any] | None = None
    """The message as a user of the library wrote it, with whatever else it holds."""

    @classmethod
    def of(
        cls,
        role: Role,
        text: str,
        *more: Part,
        keep: TrimPriority = TrimPriority.NORMAL,
        id: str = "",  # noqa: A002
    ) -> "Message":
        return cls(role, (Text(text), *more), keep, id)

    @classmethod
    def from_chat(cls, given: Mapping[str, Any]) -> "Message":
        """Read a message in the chat-completions form."""
        content: Any = given.get("content") or ""
        is_in_parts = isinstance(content, list) and all(isinstance(each, dict) and "type" in each for each in content)
        return cls(given["role"], tuple(map(_part_of, content)) if is_in_parts else (Text(str(content)),), given=given)

    @property
    def text(self) -> str:
        if len(self.parts) == 1 and type(first := self.parts[0]) is Text:  # As nearly all of a long thread's are.
            return first.text
        return "".join([part.text for part in self.parts if type(part) is Text])

    @property
    def thinking(self) -> str:
        return "".join([part.text for part in self.parts if type(part) is Thinking])

    @property
    def tool_calls(self) -> tuple[ToolCallPart, ...]:
        return tuple([part for part in self.parts if type(part) is ToolCallPart])

    @property
    def result(self) -> ToolResult | None:
        """The call that this message answers, if its role is `tool`."""
        return next((part for part in self.parts if type(part) is ToolResult), None)

    @property
    def images(self) -> tuple[Image, ...]:
        return tuple([part for part in self.parts if type(part) is Image])

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return tuple([part for part in self.parts if type(part) is Attachment])

    @property
    def provider_state(self) -> ProviderState | None:
        return next((part for part in self.parts if type(part) is ProviderState), None)

    def with_text(self, text: str) -> "Message":
        return replace(self, parts=(Text(text), *(part for part in self.parts if type(part) is not Text)))


def _part_of(given: Mapping[str, Any]) -> Text | Image:
    if image := given.get("image_url"):
        return Image(str(image.get("url") if isinstance(image, Mapping) else image))
    return Text(str(given.get("text", given)))


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool as it is described to a model."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON schema."""


@dataclass(frozen=True, slots=True)
class Reply:
    """The whole answer to one model call. It has text or tool calls: an empty answer is an error."""

    message: Message
    usage: Usage
    truncated: bool = False
    """Whether the model stopped at its length limit."""
    cached: bool = False
    """Whether it came from a cache, and so cost nothing."""
