"""An agent that tries other agents in order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from muster.agents.agent import Agent
from muster.agents.backend import Backend, Prompt
from muster.exceptions import AgentError, BudgetExceeded, error_in
from muster.run.turn import Answer, ProviderOutage, Turn
from muster.security import error_text
from muster.tools.toolbox import InputNeeded
from muster.usage import Usage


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


def leaf_agents(agent: Agent) -> list[Agent]:
    """The agents that may do `agent`'s work: itself, or those at the ends of its chains."""
    if isinstance(agent, FallbackAgent):
        return [end for backend in agent.backends for end in leaf_agents(backend)]
    return [agent]


@dataclass(frozen=True, slots=True)
class _Chain:
    name: str
    agents: Sequence[Agent]

    async def answer(self, prompt: Prompt, turn: Turn) -> Answer:
        """All backends share the turn, so a later one goes on from the tool calls that an earlier one has made."""
        failure, outages, held_already = None, [], turn.holds_text
        paused_at = f"backend/{self.name}"
        for position, agent in islice(enumerate(self.agents, 1), int(str(turn.steps.get(paused_at, 1))) - 1, None):
            # No reader should get half of one backend's answer, and then the next one's.
            turn.holds_text = held_already or position < len(self.agents)
            try:
                answer = await agent.answer(prompt, turn)
            except BudgetExceeded:
                raise
            except InputNeeded:
                turn.run.journal.put(turn.key, paused_at, str(position))  # An earlier one may lack the tool.
                raise
            except Exception as error:
                failure = error_text(error)
                outages += [error.outage] if isinstance(error, ProviderOutage) else []
                continue
            finally:
                turn.holds_text = held_already
            if not (failure := error_in(answer.value)):
                return answer
        reason = f"Agent {self.name!r}: all {len(self.agents)} backends failed. The last error: {failure}"
        if outages:
            raise ProviderOutage(replace(min(outages, key=lambda outage: outage.retry_at), reason=reason))
        raise AgentError(reason)

    def estimate(self, prompt: Prompt) -> Usage:
        return max((agent.estimate(prompt) for agent in self.agents), key=lambda each: (each.cost, each.total_tokens))
