"""`Backend`, the protocol for whatever produces an agent's answers, its `Prompt`, and the backend for a function."""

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
"""The most context that a team or an outside agent is sent before its task."""
_handler_scope: ContextVar[tuple[RunContext, list[Answer]]] = ContextVar("calling")
"""Inside a handler: its run, and the answers of the agents that it has called."""


Aside = Callable[[str, Sequence[Message]], Awaitable[str]]
"""Calls an agent's model with a system prompt and messages. The call is charged for, but is not part of the answer."""


class PromptBuilder(Protocol):
    """Builds a prompt from a thread, once the backend that will answer is known."""

    def as_stored(self) -> list[Message]:
        """Return the whole thread, for a backend that is not a model."""

    def as_briefed(self) -> list[Message]:
        """Return the present job in full and the earlier ones in brief, for a backend whose window is unknown."""

    async def build(self, prompt: "Prompt", room: int, window: int, ask: Aside) -> "Prompt":
        """Return `prompt` filled in for a model with this context window, of which `room` tokens are still free."""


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
    """Whether to send the messages unchanged and not stream the reply.

    None means only for an agent with a `provider`.
    """
    response_format: Mapping[str, Any] | None = None
    original: tuple[object, ...] = ()
    """The last message as the Python value that it was given as, if any. A handler receives this value."""
    builder: PromptBuilder | None = None
    """Given in place of `messages`. Its `build` sets the fields below."""
    tools: Sequence[AvailableTool] = ()
    """Built-in tools that are offered for this turn."""
    offers_ending_tool: bool = True
    """Whether the model is offered `ending_tool`. A call of that tool ends the turn either way."""
    answer_tool: tuple[Tool, Callable[[dict[str, Any]], Answer]] | None = None
    """A tool whose call is the turn's answer, and a function from its arguments to that answer or to `ToolFailed`."""
    without_tools: Callable[["Prompt", int, bool], Awaitable["Prompt"]] | None = None
    """Adapts the prompt for a call without tools, given the free tokens and whether the model supports tools."""

    @classmethod
    def of(cls, message: object, context: ChatMessages | None, *, verbatim: bool | None) -> "Prompt":
        # User messages bear on the task, so they are only shortened if the window is full. Others may be dropped.
        given = map(Message.from_chat, context or ())
        earlier = [replace(each, keep=TrimPriority.SHORTEN) if each.role == "user" else each for each in given]
        return cls(
            [*earlier, Message.of("user", str(message), keep=TrimPriority.ALWAYS)],
            verbatim=verbatim,
            original=(message,),
        )

    def as_text(self, added: Sequence[Message], *, with_context: bool = True) -> str:
        """Return the prompt and the `added` steering messages as one text. Only the end of a long context is kept."""
        messages = self.builder.as_briefed() if self.builder else self.messages
        added_ids = {each.id for each in added}
        context = "\n\n".join(each.text for each in messages[:-1] if each.text and each.id not in added_ids)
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
    """Produces an agent's answers: a model, a function, a team or an outside agent."""

    async def answer(self, prompt: Prompt, turn: Turn) -> Answer:
        """Answer the prompt, adding each message to `turn`. A failure is raised, or returned as `{"error": ...}`."""

    def estimate(self, prompt: Prompt) -> Usage:
        """Return what answering may cost, on the high side."""


@dataclass(frozen=True, slots=True)
class HandlerBackend:
    """Calls a function with the message, and with the earlier messages if it has a parameter named `context`."""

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
        outer = _handler_scope.set((turn.run, inner))
        try:
            value = without_surrogates(await call_either(self.handler, prompt.message, **offered))
        finally:
            _handler_scope.reset(outer)
            turn.spent(usage := sum((answer.usage for answer in inner), Usage()))
        if not error_in(value):
            await turn.add_answer(str(value))
        return Answer(value, usage, cached=bool(inner) and all(answer.cached for answer in inner))

    def estimate(self, prompt: Prompt) -> Usage:
        return Usage()


async def answer_alone(agent: str, answer: Callable[[Prompt, Turn], Awaitable[Answer]], prompt: Prompt) -> Answer:
    """Take a turn outside any strategy.

    Inside a handler, the turn inherits the enclosing run's settings, and its tokens count towards that run.
    """
    run = RunContext(secrets.token_hex(16))
    outer, inner = _handler_scope.get((run, []))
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
