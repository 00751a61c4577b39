"""Puts together the team of a request: the configured agents, and those that were registered."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from cachetools import LRUCache

from app.coordination.sessions import Place
from app.store.registrations import Registration
from app.store.sealing import Sealer
from muster.agents.agent import Agent
from muster.agents.builder import failing
from muster.agents.kinds import AgentConfig, used_options
from muster.coordinator import AgentCoordinator
from muster.coordinator.registration import Registrar, check_size, harmless, invalid
from muster.exceptions import ConfigError
from muster.memory import MessageStore

_TEAMS_KEPT = 256


class Lineups:
    def __init__(
        self,
        shared: AgentCoordinator,
        session_factory: Callable[[], AgentCoordinator] | None,
        registrar: Registrar,
        sealer: Sealer,
    ) -> None:
        self._shared = shared
        self._session_factory = session_factory
        self._registrar = registrar
        self._sealer = sealer
        # Agents are kept between requests for the sake of their caches.
        self._made: LRUCache[str, AgentCoordinator] = LRUCache(_TEAMS_KEPT)
        self._built: LRUCache[str, tuple[Sequence[Registration], list[Agent]]] = LRUCache(_TEAMS_KEPT)

    def agents(self, place: Place) -> list[Agent]:
        """A registered one comes after a configured one that it replaces."""
        base = self._base(place)
        return [*base.agents, *self._registered(place, base)]

    def coordinator(self, place: Place, agents: Sequence[Agent] | None = None) -> AgentCoordinator:
        """For one request, with an empty memory. By default it has all the agents of the place."""
        base = self._base(place)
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
        for agent in self.agents(place) if agents is None else agents:
            coordinator.register_agent(agent)
        return coordinator

    def checked(self, place: Place, entries: Sequence[object]) -> list[Registration]:
        """`entries` as they are to be stored. Raises `EventError` unless every one can join the team."""
        base = self._base(place)
        try:
            new = {(config := self._registrar.read(entry)).name: (config, entry) for entry in entries}
            merged = self._read(place.registrations)[0] | {name: config for name, (config, _) in new.items()}
            build = replace(self._registrar.builder, lenient=False).resolver(merged, harmless(base.get_agent))
            for name in new:
                build(name)
        except ConfigError as error:
            raise invalid(str(error)) from None
        check_size({*base.agent_names, *(each.name for each in place.registrations), *new}, base.limits.team_agents)
        return [self._for_storing(config, entry) for config, entry in new.values()]

    def _base(self, place: Place) -> AgentCoordinator:
        if not (self._session_factory and place.session_id):
            return self._shared
        if place.scope not in self._made:
            self._made[place.scope] = self._session_factory()
        return self._made[place.scope]

    def _registered(self, place: Place, base: AgentCoordinator) -> list[Agent]:
        if not place.registrations:
            return []
        stored, agents = self._built.get(place.team_scope, ((), []))
        if stored != place.registrations:
            configs, broken = self._read(place.registrations)
            build = self._registrar.builder.resolver(
                configs, lambda name: broken.get(name) or harmless(base.get_agent)(name)
            )
            agents = [agent for each in place.registrations if (agent := build(each.name))]
            self._built[place.team_scope] = place.registrations, agents
        return agents

    def _read(self, registrations: Sequence[Registration]) -> tuple[dict[str, AgentConfig], dict[str, Agent]]:
        """Their entries, checked again. For each that the settings of today rule out, an agent that says why."""
        configs, broken = {}, {}
        for name, entry, sealed in registrations:
            try:
                configs[name] = self._registrar.read(json.loads(self._sealer.unseal(entry) if sealed else entry))
            except ConfigError as error:
                broken[name] = failing(name, error)
        return configs, broken

    def _for_storing(self, config: AgentConfig, entry: object) -> Registration:
        sealed = any(each.api_key or each.url or each.base_url for each in config.with_inline_backends())
        text = json.dumps(used_options(entry))  # Any other might hold a secret too.
        return Registration(config.name, self._sealer.seal(text) if sealed else text, sealed)
