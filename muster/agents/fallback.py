"""An agent that tries other agents in order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from muster.agents.agent import Agent
from muster.agents.backend import Answer, Backend, Turn, error_in, error_text
from muster.exceptions import AgentError, BudgetExceeded
from muster.models.messages import Listener, Message, Reply
from muster.models.usage import Usage


class FallbackAgent(Agent):
    """Answers as the first of `backends` that does not fail. It can do whatever any of them can."""

    def __init__(self, name: str, backends: Iterable[Agent], role: str | None = None, *, description: str = "") -> None:
        self.backends = list(backends)
        if not self.backends:
            raise ValueError(f"Fallback agent {name!r} needs at least one agent in backends.")
        capabilities = [capability for backend in self.backends for capability in backend.capabilities]
        super().__init__(name, role=role, capabilities=capabilities, description=description)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"backends": [backend.name for backend in self.backends]}

    def _backend(self) -> Backend:
        return _Chain(self.name, self.backends)


def ends_of(agent: Agent) -> list[Agent]:
    """The agents that may do `agent`'s work: itself, or those at the ends of its chains."""
    if isinstance(agent, FallbackAgent):
        return [end for backend in agent.backends for end in ends_of(backend)]
    return [agent]


@dataclass(frozen=True, slots=True)
class _Chain:
    name: str
    agents: Sequence[Agent]

    async def answer(self, turn: Turn) -> Answer:
        failure = None
        for position, agent in enumerate(self.agents, 1):
            held = _Held(turn.listener)
            try:
                answer = await agent.answer(turn if position == len(self.agents) else replace(turn, listener=held))
            except BudgetExceeded:
                raise
            except Exception as error:
                failure = error_text(error)
                continue
            if not (failure := error_in(answer.value)):
                await held.release()
                return answer
        raise AgentError(f"Agent {self.name!r}: all {len(self.agents)} backends failed. The last error: {failure}")

    def estimate(self, turn: Turn) -> Usage:
        return max((agent.estimate(turn) for agent in self.agents), key=lambda each: (each.cost, each.total_tokens))


class _Held(Listener):
    """Keeps an answer back until it is whole, so that no reader gets half of it and then the next backend's."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._news: list[Callable[[], None]] = []

    def wrote(self, text: str, reasoning: str) -> None:
        self._news.append(partial(self._listener.wrote, text, reasoning))

    def added(self, message: Message, reply: Reply | None = None) -> None:
        self._news.append(partial(self._listener.added, message, reply))

    def spent(self, usage: Usage) -> None:
        self._listener.spent(usage)

    async def release(self) -> None:
        await self._listener.accepted()
        for tell in self._news:
            tell()
