"""The registry's agents, mirrored upstream when they are used, and those that were made on the server itself."""

import asyncio
import uuid
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol
from weakref import WeakValueDictionary

from app.agents.factory import UnknownModel
from app.agents.registry import AgentExists, AgentProfile, UnknownAgent
from app.agents.resolver import AgentResolver
from app.auth.caller import Caller
from app.errors import Forbidden, UpstreamError
from app.settings import Settings
from app.upstream.protocol import check_references

_MIRRORS = uuid.UUID("5f0c1a52-7d0e-4f3b-9a55-6d7573746572")


@dataclass(frozen=True, slots=True)
class RemoteAgent:
    profile: AgentProfile
    assistant_id: str | None = None
    """What a run names. None where this account has yet to get its mirror of the agent."""
    record: Mapping[str, Any] = field(default_factory=dict)
    """The server's own description of it."""


class RemoteAgents(Protocol):
    """The agents of one account. A mirror is the copy that we keep there of an agent that belongs elsewhere.

    Its name derives from the agent's and its owner's, so callers who share an account never meet.
    """

    async def find(self, names: Collection[str] | None) -> dict[str, RemoteAgent]:
        """Those of `names`, or all, that are no mirrors."""

    async def mirror(self, owner: str, agent: RemoteAgent) -> RemoteAgent:
        """Its mirror, created or brought up to date."""

    async def remove_mirror(self, owner: str, name: str) -> None: ...

    async def models(self) -> Mapping[str, str]: ...

    async def skills(self) -> Mapping[str, str]: ...


def mirror_id(owner: str, name: str) -> uuid.UUID:
    """`owner` is empty for a mirror that all callers use."""
    return uuid.uuid5(_MIRRORS, repr((owner, name)))


class RemoteCatalog:
    """An agent made on the server takes the place of a configured one of its name, and never of a created one."""

    def __init__(
        self, settings: Settings, agents: AgentResolver, remote_agents: Callable[[str | None], RemoteAgents]
    ) -> None:
        self._default_model = settings.default_model
        self._resolver = agents
        self._registry = agents.registry
        self._remote_agents = remote_agents
        self._mirroring: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def agents(self, caller: Caller, names: Collection[str] | None = None) -> dict[str, AgentProfile]:
        return {name: agent.profile for name, agent in (await self._visible(caller, names)).items()}

    async def specialists(self, caller: Caller, names: Collection[str]) -> dict[str, AgentProfile]:
        return {name: agent.profile for name, agent in (await self._for_team(caller, names)).items()}

    async def create_agent(self, caller: Caller, profile: AgentProfile) -> AgentProfile:
        await self._check_new(caller, profile)
        await self._registry.create(caller, profile)
        try:
            await self._mirror(caller, RemoteAgent(profile))
        except UpstreamError:
            await self._registry.delete(caller, profile.name)
            raise
        return profile

    async def change_agent(self, caller: Caller, name: str, changes: Mapping[str, Any]) -> AgentProfile:
        """Its mirror follows at its next turn."""
        await self._changeable(caller, name)
        await check_references(self, caller, changes.get("model"), changes.get("skills", ()))
        return await self._registry.change(caller, name, changes)

    async def delete_agent(self, caller: Caller, name: str) -> None:
        profile = await self._changeable(caller, name)
        await self._remote_agents(caller.upstream_token).remove_mirror(self._mirror_owner(caller, profile), name)
        await self._registry.delete(caller, name)

    async def models(self, caller: Caller) -> Mapping[str, str]:
        return await self._remote_agents(caller.upstream_token).models()

    async def skills(self, caller: Caller) -> Mapping[str, str]:
        return await self._remote_agents(caller.upstream_token).skills()

    async def for_turn(self, caller: Caller, name: str, model: str | None) -> tuple[RemoteAgent, str | None]:
        """The agent, ready to run under the caller's account, and its model. None leaves that to the server."""
        agent = (await self._for_team(caller, [name])).get(name)
        if agent is None:
            raise UpstreamError(str(UnknownAgent(name)), phrase=UnknownAgent.phrase)
        model = model or agent.profile.model
        known = await self.models(caller) if model or self._default_model else {}
        if model and model not in known:
            raise UnknownModel(model, known)
        model = model or (self._default_model if self._default_model in known else None)
        return agent if agent.assistant_id else await self._mirror(caller, agent), model

    async def _for_team(self, caller: Caller, names: Collection[str]) -> dict[str, RemoteAgent]:
        found = await self._visible(caller, names)
        registered = await self._resolver.registered_profiles(caller, set(names) - found.keys())
        return found | {name: RemoteAgent(profile) for name, profile in registered.items() if profile.model_backed}

    async def _visible(self, caller: Caller, names: Collection[str] | None) -> dict[str, RemoteAgent]:
        kept = await self._registry.find(caller, names)
        found = {name: RemoteAgent(profile) for name, profile in kept.items() if profile.model_backed}
        created = kept.keys() - self._registry.configured.keys()
        outside = await self._made_outside(caller, names and [name for name in names if name not in created])
        return found | {name: agent for name, agent in outside.items() if name not in created}

    async def _made_outside(self, caller: Caller, names: Collection[str] | None) -> dict[str, RemoteAgent]:
        found = await self._remote_agents(None).find(names)
        return {name: replace(each, profile=replace(each.profile, shared=True)) for name, each in found.items()}

    async def _check_new(self, caller: Caller, profile: AgentProfile) -> None:
        if await self._visible(caller, [profile.name]):
            raise AgentExists(profile.name)
        await check_references(self, caller, profile.model, profile.skills)

    async def _changeable(self, caller: Caller, name: str) -> AgentProfile:
        try:
            return await self._registry.changeable(caller, name)
        except UnknownAgent:
            if await self._made_outside(caller, [name]):
                raise Forbidden(f"Agent {name!r} was made on the upstream server. Change it there.") from None
            raise

    async def _mirror(self, caller: Caller, agent: RemoteAgent) -> RemoteAgent:
        owner = self._mirror_owner(caller, agent.profile)
        # A server may list an agent before it has finished creating it.
        async with self._mirroring.setdefault((owner, agent.profile.name), asyncio.Lock()):
            return await self._remote_agents(caller.upstream_token).mirror(owner, agent)

    def _mirror_owner(self, caller: Caller, profile: AgentProfile) -> str:
        return "" if profile.shared else caller.id
