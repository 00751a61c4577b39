"""The seam between an agent and whatever answers for it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from muster.models.messages import Keep, Listener, Message, Tool
from muster.models.usage import Usage
from muster.plain_json import without_surrogates
from muster.security import without_secrets

ChatMessages = Iterable[Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class Turn:
    """A conversation to continue. The message to answer is the last."""

    messages: Sequence[Message]
    listener: Listener = field(default_factory=Listener)
    instructions: str = ""
    """Added to the agent's system prompt for this turn."""
    ending_tool: Tool | None = None
    """A tool whose call ends the turn. Acting on the call is left to whoever started the turn."""
    stop_skills: frozenset[str] = frozenset()
    """Lower-case names of the skills that end the turn when the agent loads one."""
    has_room: Callable[[Usage], bool] = lambda spent: True
    """Whether the budget allows another round of tools, after what the turn has spent."""
    verbatim: bool | None = False
    """Send the messages as they are, and ask for the reply in one piece. None: only for an agent with a `provider`."""
    response_format: Mapping[str, Any] | None = None
    cache: bool | None = None
    """Whether to use the agent's cache. None leaves that to the agent."""
    cache_scope: str = ""
    """Turns share cached replies only within one scope."""
    original: tuple[object, ...] = ()
    """The last message before it was made text, if it came from Python. A handler gets this."""

    @classmethod
    def of(cls, message: object, context: ChatMessages | None, **fields: Any) -> "Turn":
        # What the agent is told bears on its task, where what others said can go if the window is full.
        earlier = [replace(m, keep=Keep.IN_PART) if m.role == "user" else m for m in map(Message.of, context or ())]
        return cls([*earlier, Message("user", str(message), keep=Keep.ALWAYS)], original=(message,), **fields)

    @property
    def message(self) -> object:
        return self.original[0] if self.original else self.messages[-1].content

    @property
    def context(self) -> list[dict[str, Any]]:
        """All that comes before the message, as `[{role, content}]`."""
        return [dict(each.given or {"role": each.role, "content": each.content}) for each in self.messages[:-1]]


@dataclass(frozen=True, slots=True)
class Answer:
    value: Any
    """A model's text, or whatever a handler returned."""
    usage: Usage = field(default_factory=Usage)
    truncated: bool = False
    stopped_on: str | None = None
    cached: bool = False


class Backend(Protocol):
    async def answer(self, turn: Turn) -> Answer:
        """Answer, telling the turn's listener of each message on the way. A failure is raised, or see `error_in`."""

    def estimate(self, turn: Turn) -> Usage:
        """What answering may cost, on the high side."""


def error_in(value: object) -> str | None:
    """A handler may also fail by returning a dict with an `error` key. This is that error."""
    return (str(value["error"]) or "error") if isinstance(value, dict) and "error" in value else None


def error_text(error: BaseException) -> str:
    """Safe to show, also where a user's function raised it."""
    return without_secrets(without_surrogates(str(error))) or type(error).__name__
