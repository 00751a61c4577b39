"""A function as an agent's backend."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from muster.agents.backend import Answer, Turn, error_in
from muster.blocking import call_either
from muster.models.messages import Message
from muster.models.usage import Usage

Handler = Callable[..., Any]

_inner_usage: ContextVar[list[Usage]] = ContextVar("inner_usage")


@dataclass(frozen=True, slots=True)
class HandlerBackend:
    """The handler gets the message and, if it has a parameter named `context`, what came before it."""

    handler: Handler

    async def answer(self, turn: Turn) -> Answer:
        await turn.listener.accepted()
        offered = {"context": turn.context} if _takes_context(self.handler) else {}
        spent: list[Usage] = []
        outer = _inner_usage.set(spent)
        try:
            value = await call_either(self.handler, turn.message, **offered)
        finally:
            _inner_usage.reset(outer)
            turn.listener.spent(usage := sum(spent, Usage()))
        if not error_in(value):
            turn.listener.wrote(text := str(value), "")
            turn.listener.added(Message("assistant", text))
        return Answer(value, usage)

    def estimate(self, turn: Turn) -> Usage:
        return Usage()


def charge_calling_handler(usage: Usage) -> None:
    """Where a handler has called an agent of its own, that agent's tokens count as the handler's."""
    _inner_usage.get([]).append(usage)


def _takes_context(handler: Handler) -> bool:
    try:
        return "context" in list(inspect.signature(handler).parameters)[1:]
    except (ValueError, TypeError):  # Some built-in functions have no signature.
        return False
