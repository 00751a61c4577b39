"""What the coordinator's strategies ask of a request, and the agents that they play a run with."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.auth.caller import Caller
from app.coordination.executions import CallRules, as_gateway_errors
from app.coordination.service import Coordination
from app.errors import BadRequest
from app.run_options import LEADER
from app.runs.attempt import Attempt
from app.runs.coordinated.turns import CoordinatedTurns
from app.runs.events import RunStarted
from app.runs.requests import RunRequest
from app.runs.views import Conclusion
from app.settings import name_key
from app.teams.assembly import Assembly
from app.teams.team import check_size
from app.upstream.embedded.catalog import EmbeddedCatalog
from app.upstream.references import UnknownModel, configured_models
from muster.agents.agent import Agent
from muster.agents.builder import Builder
from muster.agents.kinds import AgentConfig
from muster.coordinator import AgentCoordinator
from muster.strategies.execution import Execution
from muster.strategies.supervisor import Supervisor

_THREADS_UNUSED = f"Only the strategy {LEADER} works on threads. This run took their specialists' names alone."


@dataclass(frozen=True, slots=True)
class Coordinated:
    coordination: Coordination
    rules: CallRules
    assembly: Assembly
    builder: Builder
    catalog: EmbeddedCatalog | None
    """Of the agents that callers have created. On a remote upstream only that can call them."""

    async def settle(self, caller: Caller, request: RunRequest, terms: RunStarted) -> RunStarted:
        self.coordination.admit(caller)
        if request.thread_ids:
            team, leader = await self.assembly.reassemble(
                caller, request.thread_ids, request.agent_names, request.main_agent_name
            )
            terms = terms.model_copy(update={"agent_names": team.without(leader), "warnings": [_THREADS_UNUSED]})
        execution = await self._prepare(caller, terms)
        strategy = execution.strategy
        if terms.approve_plans and not isinstance(strategy, Supervisor):
            raise BadRequest(f"The strategy {strategy.name} makes no plan to approve. Leave approve_plans out.")
        # With its defaults spelt out, so that a replay under a changed config makes the same calls.
        settled = {"strategy": strategy.name, "options": terms.options | strategy.model_dump(exclude_none=True)}
        return terms.model_copy(update=settled | {"agent_names": list(execution.run.team)})

    async def play(self, attempt: Attempt) -> Conclusion:
        caller, terms = attempt.caller, attempt.terms
        execution = await self._prepare(caller, terms)
        self.rules.apply(execution.calls, terms.run_id, caller.id, cache_scope=caller.id)
        return await CoordinatedTurns(attempt, execution).play(self.coordination.database)

    async def _prepare(self, caller: Caller, terms: RunStarted) -> Execution:
        """Checks everything, and calls nobody."""
        coordinator = await self._coordinator(caller, terms.agent_names, terms.specialist_model or terms.model)
        with as_gateway_errors():
            budget = coordinator.fresh_budget(terms.budget)
            return coordinator.prepare(_prompt(terms), terms.strategy, terms.options | {"budget": budget})

    async def _coordinator(self, caller: Caller, names: Sequence[str], model: str | None) -> AgentCoordinator:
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


def _prompt(terms: RunStarted) -> str:
    """These strategies have no thread to hold a conversation."""
    if not terms.history:
        return terms.message
    said = (f"{each.role}: {each.content}" for each in terms.history)
    return "\n\n".join(["The conversation so far:", *said, "Answer the user's new message:", terms.message])
