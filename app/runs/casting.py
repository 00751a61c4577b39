"""Finds the agents for a run under one of the coordinator's strategies."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.auth.caller import Caller
from app.coordination.service import Coordination
from app.errors import BadRequest
from app.settings import name_key
from app.teams.team import check_size
from app.upstream.embedded.catalog import EmbeddedCatalog
from app.upstream.references import UnknownModel, configured_models
from muster.agents.agent import Agent
from muster.agents.builder import Builder
from muster.agents.kinds import AgentConfig
from muster.coordinator import AgentCoordinator


@dataclass(frozen=True, slots=True)
class Casting:
    coordination: Coordination
    builder: Builder
    catalog: EmbeddedCatalog | None
    """Of the agents that callers have created. On a remote upstream only that can call them."""

    async def coordinator(self, caller: Caller, names: Sequence[str], model: str | None) -> AgentCoordinator:
        """Of the agents named, or else of the shared team. Its memory is empty."""
        settings, lineups = self.coordination.settings, self.coordination.lineups
        if model and model not in (models := configured_models(settings)):
            raise UnknownModel(model, models)
        check_size(len(names), settings.limits.team_agents)
        place = await self.coordination.sessions.enter(caller.id, None)
        shared = {name_key(agent.name): agent for agent in lineups.agents(place)}
        keys = list(dict.fromkeys(map(name_key, names))) or list(shared)
        configs = {name_key(config.name): config for config in settings.agents}
        if self.catalog and (others := [key for key in keys if key not in shared]):
            for key in await self.catalog.agents(caller, others):
                configs[key] = await self.catalog.config_of(caller, key)
        if unknown := [key for key in keys if key not in shared and key not in configs]:
            which = "GET /api/agents lists the known ones" if self.catalog else "This strategy takes configured ones"
            raise BadRequest(f"Unknown agents: {', '.join(map(repr, unknown))}. {which}.", phrase="unknown agents")
        return lineups.coordinator(place, [self._agent(shared.get(key), configs.get(key), model) for key in keys])

    def _agent(self, shared: Agent | None, config: AgentConfig | None, model: str | None) -> Agent:
        if config and config.kind == "model" and model:
            config = config.model_copy(update={"model": model})
        elif shared:
            return shared
        assert config
        entries = {each.name: each for each in (*self.coordination.settings.agents, config)}
        agent = self.builder.resolver(entries)(config.name)
        assert agent
        return agent
