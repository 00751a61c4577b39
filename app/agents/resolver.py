"""Finds the agent of a name, whether it is configured, was created by a caller, or was registered."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from cachetools import LRUCache

from app.agents.factory import (
    Overrides,
    UnknownModel,
    allowed_hosts,
    build_for_thread,
    configured_coordinator,
    model_named,
)
from app.agents.registry import AgentProfile, AgentRegistry, UnknownAgent, profile_of
from app.auth.caller import Caller, Source
from app.errors import BadRequest, Forbidden, MessageTooLong, UpstreamError
from app.settings import Settings, name_key
from app.store import agents as created
from app.store import sessions
from app.store.connection import Connection
from app.store.database import Database
from app.store.encryption import SecretCipher
from app.store.sessions import SHARED, Registration
from muster.agents.agent import Agent, leaf_agents
from muster.agents.builder import AgentBuilder, failing_agent
from muster.agents.context_window import past_window
from muster.agents.kinds import AgentConfig, used_options
from muster.coordinator import AgentCoordinator
from muster.coordinator.registration import Registrar, check_size, invalid, without_cli_agents
from muster.exceptions import ConfigError
from muster.memory import MessageStore
from muster.models.config import load_catalog
from muster.strategies.strategy import Run
from muster.usage import estimate_tokens

_TEAMS_KEPT = 256
_SMALL_WINDOW = 4096
"""Tokens that a model is taken to hold at least, unless the config gives one fewer."""


@dataclass(frozen=True, slots=True)
class Workspace:
    """Where a request works: in one of its caller's sessions, or outside them all."""

    owner: str
    session_id: str | None
    scope: str
    """Of its memory, its cached replies and its traces."""
    registrations: tuple[Registration, ...]

    @property
    def team_scope(self) -> str:
        """Of its registered agents and their counters."""
        return self.scope if self.session_id else SHARED

    def touch(self, db: Connection) -> bool:
        """False once its session has been deleted. Otherwise this counts as activity."""
        return not self.session_id or bool(sessions.touch(db, [self.scope]))


class AgentResolver:
    """A name that several origins have goes to the first of them, in an order that depends on who asks.

    On a team's threads: configured, created, registered. Under the coordinator's strategies: registered, configured,
    created. `POST /run` has no created agents.
    """

    def __init__(
        self, settings: Settings, database: Database, builder: AgentBuilder, cipher: SecretCipher, overrides: Overrides
    ) -> None:
        self.registry = AgentRegistry(settings, database)
        self.shared = (
            configured_coordinator(settings, builder) if overrides.coordinator is None else overrides.coordinator
        )
        self.tool_servers = builder.tool_servers
        self._settings = settings
        self._database = database
        self._builder = builder
        self._session_factory = overrides.session_factory
        self._registrar = Registrar(builder, allowed_hosts(settings))
        self._cipher = cipher
        self._sure_to_fit = min([_SMALL_WINDOW, *filter(None, (model.context_tokens for model in settings.models))])
        # Agents are kept between requests for the sake of their caches.
        self._made: LRUCache[str, AgentCoordinator] = LRUCache(_TEAMS_KEPT)
        self._built: LRUCache[str, tuple[Sequence[Registration], list[Agent]]] = LRUCache(_TEAMS_KEPT)

    def is_open_to(self, caller: Caller) -> bool:
        """Whether a caller may use the coordinator's agents. They run on our keys, and anyone may join DeerFlow."""
        return caller.source is not Source.DEERFLOW or self._settings.upstream.grant_coordinator

    def require_access(self, caller: Caller) -> None:
        if not self.is_open_to(caller):
            raise Forbidden("A DeerFlow account cannot use the coordinator, unless upstream.grant_coordinator is set.")

    async def shared_workspace(self, owner: str) -> Workspace:
        return Workspace(owner, None, owner, await self._database.read(sessions.read_registrations, SHARED))

    async def registered_profiles(self, caller: Caller, names: Collection[str]) -> dict[str, AgentProfile]:
        """Return those of `names` that are registered and not configured, for a team that has found no other."""
        if not (wanted := set(names) - self.registry.configured.keys()) or not self.is_open_to(caller):
            return {}
        configs = self._read((await self.shared_workspace(caller.id)).registrations)[0].values()
        return {key: profile_of(config) for config in configs if (key := name_key(config.name)) in wanted}

    async def for_thread(self, caller: Caller, name: str, model: str | None, *, leads: bool) -> Agent:
        """Return the agent for a turn on a thread of our own. Raises `UpstreamError`."""
        if model:
            model_named(self._settings, model)  # An unknown one is refused, whoever is asked.
        config = self.registry.configured.get(name) or (await self._created(caller, [name])).get(name)
        if config is None and self.is_open_to(caller):
            workspace = await self.shared_workspace(caller.id)
            agent = next(
                (each for each in self._registered(workspace, self.shared) if name_key(each.name) == name), None
            )
            config = self._read(workspace.registrations)[0].get(agent.name) if agent else None
            if agent and not (config and config.kind == "model"):
                return agent
        if config is None:
            raise UpstreamError(str(UnknownAgent(name)), phrase=UnknownAgent.phrase)
        return build_for_thread(self._settings, self._builder, config, model, leads=leads)

    async def for_strategy(self, caller: Caller, names: Sequence[str], model: str | None) -> AgentCoordinator:
        """Return a coordinator of the agents named, or else of the shared team, for a run without threads."""
        settings = self._settings
        if model and model not in (models := [each.name for each in settings.models]):
            raise UnknownModel(model, models)
        workspace = await self.shared_workspace(caller.id)
        shared = {name_key(agent.name): agent for agent in self.agents(workspace)}
        keys = list(dict.fromkeys(map(name_key, names))) or list(shared)
        configs = dict(self.registry.configured)
        # A remote upstream alone can call the agents that were created there.
        if is_embedded := settings.upstream.kind == "embedded":
            configs |= await self._created(caller, [key for key in keys if key not in shared and key not in configs])
        if unknown := [key for key in keys if key not in shared and key not in configs]:
            which = "GET /api/agents lists the known ones" if is_embedded else "This strategy takes configured ones"
            raise BadRequest(f"Unknown agents: {', '.join(map(repr, unknown))}. {which}.", phrase="unknown agents")
        return self.coordinator(workspace, [self._with_model(shared.get(key), configs.get(key), model) for key in keys])

    async def check_length(self, run: Run, texts: Iterable[str], *, is_durable: bool) -> None:
        """Refuse a run without threads where no agent of its team could read its prompt, which holds `texts`."""
        if run.max_chars is not None:
            return  # Some turns then get the prompt shortened.
        ends = [end for agent in run.team.values() for end in leaf_agents(agent)]
        # In any other run, an agent with a `provider` sends its prompt as it is.
        if (is_durable or not any(end.provider for end in ends)) and (refusal := await self._overflow(ends, texts)):
            raise refusal

    def may_overflow_on_thread(self, message: str) -> bool:
        """Whether its agent is worth looking up. A remote upstream's windows are its own affair."""
        return self._settings.upstream.kind == "embedded" and estimate_tokens(message) > self._sure_to_fit

    async def overflow_on_thread(
        self, caller: Caller, name: str, model: str | None, message: str, *, leads: bool
    ) -> MessageTooLong | None:
        """Return the refusal for a message that the agent of a thread cannot read. A leader need not exist yet."""
        if not self.may_overflow_on_thread(message):
            return None
        try:
            if not leads or await self.registry.find(caller, [name]):
                agent = await self.for_thread(caller, name, model, leads=leads)
            elif await self.registered_profiles(caller, [name]):
                return None  # It may lead itself, or give way to a new leader of its name.
            else:
                new = AgentConfig(name=name, kind="model")
                agent = build_for_thread(self._settings, self._builder, new, model, leads=True)
        except UpstreamError:
            return None  # Its turn will say what is wrong with it.
        return await self._overflow(leaf_agents(agent), [message])

    def counted_names(self, db: Connection, owner: str, names: Collection[str], *, on_threads: bool) -> dict[str, str]:
        """Map those of a run's agents that belong to the shared team to the names that its counters have."""
        team = {
            name_key(name): name
            for name in (*self.shared.agent_names, *(each.name for each in sessions.read_registrations(db, SHARED)))
        }
        hidden = [name_key(name) for name in names if name_key(name) in team.keys() - self.registry.configured.keys()]
        own = created.visible(db, owner, hidden) if hidden and on_threads else {}
        return {name: team[key] for name in names if (key := name_key(name)) in team and key not in own}

    def agents(self, workspace: Workspace) -> list[Agent]:
        """A registered one comes after a configured one that it replaces."""
        base = self._base(workspace)
        return [*base.agents, *self._registered(workspace, base)]

    def coordinator(self, workspace: Workspace, agents: Sequence[Agent] | None = None) -> AgentCoordinator:
        """For one request, with an empty memory. By default it has all the agents of the place."""
        base = self._base(workspace)
        coordinator = AgentCoordinator(
            MessageStore(base.memory.capacity, base.memory.max_chars),
            base.timeout,
            base.context_policy,
            base.cache,
            base.default_budget,
            strategy=base.default_strategy,
            rounds=base.default_rounds,
            limits=base.limits,
        )
        for agent in self.agents(workspace) if agents is None else agents:
            coordinator.register_agent(agent)
        return coordinator

    def checked(self, workspace: Workspace, entries: Sequence[object]) -> list[Registration]:
        """`entries` as they are to be stored. Raises `EventError` unless every one can join the team."""
        base = self._base(workspace)
        try:
            new = {(config := self._registrar.read(entry)).name: (config, entry) for entry in entries}
            merged = self._read(workspace.registrations)[0] | {name: config for name, (config, _) in new.items()}
            build = replace(self._registrar.builder, lenient=False).resolver(merged, without_cli_agents(base.get_agent))
            for name in new:
                build(name)
        except ConfigError as error:
            raise invalid(str(error)) from None
        check_size({*base.agent_names, *(each.name for each in workspace.registrations), *new}, base.limits.team_agents)
        return [self._for_storing(config, entry) for config, entry in new.values()]

    async def _overflow(self, ends: Iterable[Agent], texts: Iterable[str]) -> MessageTooLong | None:
        """Return the refusal for `texts` that must be read whole, where none of these agents could do that."""
        if (tokens := sum(map(estimate_tokens, texts))) <= self._sure_to_fit:
            return None
        readers = [end.possible_models() for end in ends]
        if not (readers and all(readers)):
            return None
        models = [model for each in readers for model in each]
        if any(model.is_hosted for model in models):
            await load_catalog()
        largest = max(models, key=lambda model: model.window)
        return MessageTooLong(f"The message takes {past_window(tokens, largest)}") if tokens > largest.window else None

    async def _created(self, caller: Caller, names: Collection[str]) -> dict[str, AgentConfig]:
        return {
            name: AgentConfig(
                name=name,
                kind="model",
                model=profile.model,
                system_prompt=profile.soul,
                skills=list(profile.skills),
                tools=list(profile.tools),
                write_files=profile.write_files,
            )
            for name, profile in (await self.registry.find(caller, names)).items()
        }

    def _with_model(self, shared: Agent | None, config: AgentConfig | None, model: str | None) -> Agent:
        if config and config.kind == "model" and model:
            config = config.model_copy(update={"model": model})
        elif shared:
            return shared
        assert config
        agent = self._builder.resolver({each.name: each for each in (*self._settings.agents, config)})(config.name)
        assert agent
        return agent

    def _base(self, workspace: Workspace) -> AgentCoordinator:
        if not (self._session_factory and workspace.session_id):
            return self.shared
        if workspace.scope not in self._made:
            self._made[workspace.scope] = self._session_factory()
        return self._made[workspace.scope]

    def _registered(self, workspace: Workspace, base: AgentCoordinator) -> list[Agent]:
        if not workspace.registrations:
            return []
        stored, agents = self._built.get(workspace.team_scope, ((), []))
        if stored != workspace.registrations:
            configs, broken = self._read(workspace.registrations)
            build = self._registrar.builder.resolver(
                configs, lambda name: broken.get(name) or without_cli_agents(base.get_agent)(name)
            )
            agents = [agent for each in workspace.registrations if (agent := build(each.name))]
            self._built[workspace.team_scope] = workspace.registrations, agents
        return agents

    def _read(self, registrations: Sequence[Registration]) -> tuple[dict[str, AgentConfig], dict[str, Agent]]:
        """Their entries, checked again. For each that the settings of today rule out, an agent that says why."""
        configs, broken = {}, {}
        for name, entry, sealed in registrations:
            try:
                configs[name] = self._registrar.read(json.loads(self._cipher.decrypt(entry) if sealed else entry))
            except ConfigError as error:
                broken[name] = failing_agent(name, error)
        return configs, broken

    def _for_storing(self, config: AgentConfig, entry: object) -> Registration:
        sealed = any(each.api_key or each.url or each.base_url for each in config.with_inline_backends())
        text = json.dumps(used_options(entry))  # Any other might hold a secret too.
        return Registration(config.name, self._cipher.encrypt(text) if sealed else text, sealed)
