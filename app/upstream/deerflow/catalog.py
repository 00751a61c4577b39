"""Adds the agents that a caller has in a DeerFlow account of their own."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from app.agents.resolver import AgentResolver
from app.agents.roster import AgentProfile
from app.auth.caller import Caller
from app.settings import Settings
from app.upstream.deerflow.agents import DeerFlowAgents, can_name_agent
from app.upstream.protocol import check_references
from app.upstream.remote.catalog import RemoteCatalog
from app.upstream.remote.residents import RemoteAgent


class DeerFlowCatalog(RemoteCatalog):
    """Such a caller's agents are created, changed and deleted right there, wherever DeerFlow takes the name."""

    def __init__(
        self, settings: Settings, resolver: AgentResolver, agents: Callable[[str | None], DeerFlowAgents]
    ) -> None:
        super().__init__(settings, resolver, agents)
        self._agents = agents
        self._has_service_account = bool(settings.upstream.username)

    async def create_agent(self, caller: Caller, profile: AgentProfile) -> AgentProfile:
        if not caller.upstream_token or profile.shared or not can_name_agent(profile.name):
            return await super().create_agent(caller, profile)
        await self._check_new(caller, profile)
        return await self._agents(caller.upstream_token).create(profile)

    async def change_agent(self, caller: Caller, name: str, changes: Mapping[str, Any]) -> AgentProfile:
        if not await self._own(caller, [name]):
            return await super().change_agent(caller, name, changes)
        await check_references(self, caller, changes.get("model"), changes.get("skills", ()))
        return await self._agents(caller.upstream_token).change(name, changes)

    async def delete_agent(self, caller: Caller, name: str) -> None:
        if await self._own(caller, [name]):
            await self._agents(caller.upstream_token).delete(name)
        else:
            await super().delete_agent(caller, name)

    async def _visible(self, caller: Caller, names: Collection[str] | None) -> dict[str, RemoteAgent]:
        own = await self._own(caller, names)
        return await super()._visible(caller, names and [name for name in names if name not in own]) | own

    async def _made_outside(self, caller: Caller, names: Collection[str] | None) -> dict[str, RemoteAgent]:
        if caller.upstream_token and not self._has_service_account:
            return {}
        shared = await super()._made_outside(caller, names)
        return {name: replace(agent, assistant_id=None) for name, agent in shared.items()}

    def _mirror_owner(self, caller: Caller, profile: AgentProfile) -> str:
        """An agent can rewrite its own soul in a turn, so each caller runs a shared one as a mirror of their own."""
        return caller.id

    async def _own(self, caller: Caller, names: Collection[str] | None) -> dict[str, RemoteAgent]:
        return await self._agents(caller.upstream_token).find(names) if caller.upstream_token else {}
