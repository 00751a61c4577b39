"""A function as an agent's backend."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from muster.agents.backend import Answer, Turn
from muster.models.messages import Message

Handler = Callable[[Any], Any]


@dataclass(frozen=True, slots=True)
class HandlerBackend:
    handler: Handler

    async def call(self, message: object) -> Any:
        """A plain function runs in a thread, where it cannot block the event loop."""
        if inspect.iscoroutinefunction(self.handler):
            return await self.handler(message)
        return await asyncio.to_thread(self.handler, message)

    async def answer(self, turn: Turn) -> Answer:
        await turn.listener.accepted()
        value = await self.call(turn.messages[-1].content)
        turn.listener.wrote(str(value), "")
        turn.listener.added(Message("assistant", str(value)))
        return Answer(value)
