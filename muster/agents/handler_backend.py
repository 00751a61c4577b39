"""A function as an agent's backend."""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from muster.agents.backend import Answer, Turn, error_in
from muster.blocking import call_either
from muster.models.messages import Message
from muster.models.usage import Usage
from muster.plain_json import without_surrogates

Handler = Callable[..., Any]

_calling: ContextVar[tuple[Turn, list[Answer]]] = ContextVar("calling")
"""Inside a handler: its turn, and the answers of the agents that it has called."""


@dataclass(frozen=True, slots=True)
class HandlerBackend:
    """The handler gets the message and, if it has a parameter named `context`, what came before it."""

    handler: Handler

    async def answer(self, turn: Turn) -> Answer:
        await turn.listener.accepted()
        offered = {"context": turn.context} if _takes_context(self.handler) else {}
        inner: list[Answer] = []
        outer = _calling.set((turn, inner))
        try:
            value = without_surrogates(await call_either(self.handler, turn.message, **offered))
        finally:
            _calling.reset(outer)
            turn.listener.spent(usage := sum((answer.usage for answer in inner), Usage()))
        if not error_in(value):
            turn.listener.wrote(text := str(value), "")
            turn.listener.added(Message("assistant", text))
        return Answer(value, usage, cached=bool(inner) and all(answer.cached for answer in inner))

    def estimate(self, turn: Turn) -> Usage:
        return Usage()


async def for_calling_handler(answer: Callable[[Turn], Awaitable[Answer]], turn: Turn) -> Answer:
    """An agent that a handler calls follows the cache settings of the handler's turn, and its tokens count there."""
    outer, inner = _calling.get((turn, []))
    inner.append(answered := await answer(replace(turn, cache=outer.cache, cache_scope=outer.cache_scope)))
    return answered


def _takes_context(handler: Handler) -> bool:
    try:
        return "context" in list(inspect.signature(handler).parameters)[1:]
    except (ValueError, TypeError):  # Some built-in functions have no signature.
        return False
