"""The seam between an agent and whatever answers for it, and the backend that is a function."""

import inspect
import secrets
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Protocol

from muster.agents.files import with_files
from muster.concurrency import call_either
from muster.context import keep_end
from muster.exceptions import error_in
from muster.messages import Message, Tool, TrimPriority
from muster.run.context import RunContext
from muster.run.turn import Answer, Turn, TurnSpec
from muster.tools.toolbox import AvailableTool
from muster.usage import Usage
from muster.validation import without_surrogates

ChatMessages = Iterable[Mapping[str, Any]]
Handler = Callable[..., Any]

_MAX_CONTEXT_CHARS = 60_000
"""Of what a teammate that is a team or an outside agent is told before its task."""
_calling: ContextVar[tuple[RunContext, list[Answer]]] = ContextVar("calling")
"""Inside a handler: its run, and the answers of the agents that it has called."""


Aside = Callable[[str, Sequence[Message]], Awaitable[str]]
"""Asks an agent's model with this system prompt and these messages. That is billed, and is no part of its answer."""


class PromptBuilder(Protocol):
    """Makes a prompt from a thread, once it is known what will answer it."""

    def as_stored(self) -> list[Message]:
        """Return the whole thread, for a backend that is no model."""

    def as_briefed(self) -> list[Message]:
        """Return the present job in full and the earlier ones in brief, for a backend whose window is unknown."""

    async def build(self, prompt: "Prompt", room: int, window: int, ask: Aside) -> "Prompt":
        """Return `prompt` for a model with that window, of which `room` tokens are still free."""


@dataclass(frozen=True, slots=True)
class Prompt:
    """A conversation for an agent to continue. The message to answer is the last."""

    messages: Sequence[Message]
    instructions: str = ""
    """Added to the agent's system prompt for this turn."""
    ending_tool: Tool | None = None
    """A tool whose call ends the turn. Acting on the call is left to whoever started the turn."""
    stop_skills: frozenset[str] = frozenset()
    """Lower-case names of the skills that end the turn when the agent loads one."""
    verbatim: bool | None = False
    """Send the messages as they are, and ask for the reply in one piece. None: only for an agent with a `provider`."""
    response_format: Mapping[str, Any] | None = None
    original: tuple[object, ...] = ()
    """The last message before it was made text, if it came from Python. A handler gets this."""
    builder: PromptBuilder | None = None
    """Given in place of `messages`. It sets the fields below."""
    tools: Sequence[AvailableTool] = ()
    """Muster's own, for this turn."""
    offers_ending_tool: bool = True
    """A call of that tool ends the turn even where it was not offered."""
    answer_tool: tuple[Tool, Callable[[dict[str, Any]], Answer]] | None = None
    """A tool whose call is the turn's answer, and what gives that answer for its arguments or raises `ToolFailed`."""
    without_tools: Callable[["Prompt", int, bool], Awaitable["Prompt"]] | None = None
    """Adapts the prompt to a call without tools. It is given the tokens of room, and whether the model takes any."""

    @classmethod
    def of(cls, message: object, context: ChatMessages | None, *, verbatim: bool | None) -> "Prompt":
        # What the agent is told bears on its task, where what others said can go if the window is full.
        given = map(Message.from_chat, context or ())
        earlier = [replace(each, keep=TrimPriority.IN_PART) if each.role == "user" else each for each in given]
        return cls(
            [*earlier, Message.of("user", str(message), keep=TrimPriority.ALWAYS)],
            verbatim=verbatim,
            original=(message,),
        )

    def as_text(self, added: Sequence[Message], *, with_context: bool = True) -> str:
        """Return all of it as one request, with what the user has `added`. Only the end of a long context is kept."""
        messages = self.builder.as_briefed() if self.builder else self.messages
        told = {each.id for each in added}
        context = "\n\n".join(each.text for each in messages[:-1] if each.text and each.id not in told)
        parts = (keep_end(context, _MAX_CONTEXT_CHARS) if with_context else "", messages[-1].text)
        return "\n\n".join(filter(None, (*parts, *(each.text for each in added))))

    @property
    def message(self) -> object:
        return self.original[0] if self.original else self.messages[-1].text

    @property
    def context(self) -> list[dict[str, Any]]:
        """All that comes before the message, as `[{role, content}]`."""
        return [dict(each.given or {"role": each.role, "content": each.text}) for each in self.messages[:-1]]


class Backend(Protocol):
    async def answer(self, prompt: Prompt, turn: Turn) -> Answer:
        """Answer, adding each message to the turn on the way. A failure is raised, or see `error_in`."""

    def estimate(self, prompt: Prompt) -> Usage:
        """Return what answering may cost, on the high side."""


@dataclass(frozen=True, slots=True)
class HandlerBackend:
    """The handler gets the message and, if it has a parameter named `context`, what came before it."""

    handler: Handler

    async def answer(self, prompt: Prompt, turn: Turn) -> Answer:
        if prompt.builder:
            prompt = replace(prompt, messages=prompt.builder.as_stored())
        await turn.accepted()
        await turn.run.journal.flush()
        added = await turn.read_steering(1, prompt.messages)
        if added or turn.run.files.listed:
            *earlier, last = await with_files(prompt.messages, turn, sys.maxsize)
            prompt = replace(prompt, messages=[*earlier, *added, last])
        offered = {"context": prompt.context} if _takes_context(self.handler) else {}
        if not offered and (added or any(not file.agent for file in turn.run.files.listed)):
            turn.warnings.append(f"{turn.spec.agent} takes no context, so it got no file and no added message.")
        inner: list[Answer] = []
        outer = _calling.set((turn.run, inner))
        try:
            value = without_surrogates(await call_either(self.handler, prompt.message, **offered))
        finally:
            _calling.reset(outer)
            turn.spent(usage := sum((answer.usage for answer in inner), Usage()))
        if not error_in(value):
            await turn.add_answer(str(value))
        return Answer(value, usage, cached=bool(inner) and all(answer.cached for answer in inner))

    def estimate(self, prompt: Prompt) -> Usage:
        return Usage()


async def answer_alone(agent: str, answer: Callable[[Prompt, Turn], Awaitable[Answer]], prompt: Prompt) -> Answer:
    """Take a turn outside any strategy. Inside a handler, it has that run's settings, and its tokens count there."""
    run = RunContext(secrets.token_hex(16))
    outer, inner = _calling.get((run, []))
    run.caller, run.metadata, run.cache, run.cache_scope = outer.caller, outer.metadata, outer.cache, outer.cache_scope
    turn = Turn(run, TurnSpec(agent, ""))
    turn.begin()
    inner.append(answered := await answer(prompt, turn))
    return answered


def _takes_context(handler: Handler) -> bool:
    try:
        return "context" in list(inspect.signature(handler).parameters)[1:]
    except (ValueError, TypeError):  # Some built-in functions have no signature.
        return False
