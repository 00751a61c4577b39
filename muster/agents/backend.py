"""The seam between an agent and whatever answers for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from muster.models.messages import Listener, Message, Tool
from muster.models.usage import Usage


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
    verbatim: bool = False
    """Send the messages as they are, and ask for the reply in one piece."""


@dataclass(frozen=True, slots=True)
class Answer:
    value: Any
    """A model's text, or whatever a handler returned."""
    usage: Usage = field(default_factory=Usage)
    truncated: bool = False
    stopped_on: str | None = None


class Backend(Protocol):
    async def answer(self, turn: Turn) -> Answer:
        """Answer, telling the turn's listener of each message on the way. A failure is raised."""
