"""The agents, models and skills of a DeerFlow account, including a caller's own."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, ConfigDict

from app.agents.registry import AgentExists, AgentProfile
from app.agents.resolver import AgentResolver
from app.auth.caller import Caller
from app.settings import Settings, name_key
from app.upstream.protocol import check_references
from app.upstream.remote.catalog import RemoteAgent, RemoteCatalog, mirror_id
from app.upstream.remote.client import Api, Refusal, gather_or_cancel
from muster.agents.skills import Skill
from muster.messages import ORCHESTRATION

_NAME = re.compile(r"[a-z0-9-]{1,64}")
_MIRROR = re.compile(r"muster-.*[0-9a-f]{16}")


class _Agent(BaseModel):
    model_config = ConfigDict(extra="allow")

    name: str
    description: str = ""
    model: str | None = None
    skills: list[str] | None = None
    """None means all skills."""
    soul: str | None = None

    def remote_agent(self) -> RemoteAgent:
        name = name_key(self.name)
        profile = AgentProfile(name, self.description, self.model, self.skills or (), self.soul or "")
        return RemoteAgent(profile, name, self.model_dump())


class _Entry(BaseModel):
    name: str
    model: str | None = None
    description: str | None = None
    enabled: bool = True


class _Agents(BaseModel):
    agents: list[_Agent]


class _Models(BaseModel):
    models: list[_Entry]


class _Skills(BaseModel):
    skills: list[_Entry]


def can_name_agent(name: str) -> bool:
    """Whether DeerFlow takes this name, and no mirror could have it."""
    return bool(_NAME.fullmatch(name)) and not _MIRROR.fullmatch(name)


@dataclass(frozen=True, slots=True)
class DeerFlowAgents:
    api: Api
    orchestration: Skill

    async def find(self, names: Collection[str] | None) -> dict[str, RemoteAgent]:
        if names is None:
            agents = (await self.api.call(_Agents, "GET", ["agents"])).agents
        else:
            agents = list(filter(None, await gather_or_cancel(map(self._get, filter(can_name_agent, names)))))
        return {name_key(agent.name): agent.remote_agent() for agent in agents if can_name_agent(name_key(agent.name))}

    async def create(self, profile: AgentProfile) -> AgentProfile:
        return await self._create(profile.name, self._fields(profile) | {"model": profile.model})

    async def change(self, name: str, changes: Mapping[str, Any]) -> AgentProfile:
        return (await self.api.call(_Agent, "PUT", ["agents", name], changes)).remote_agent().profile

    async def delete(self, name: str) -> None:
        try:
            await self.api.do("DELETE", ["agents", name])
        except Refusal as refused:
            if not refused.is_not_found("agent"):
                raise

    async def mirror(self, owner: str, agent: RemoteAgent) -> RemoteAgent:
        """Create or update the agent's mirror. A mirror has no model, because each run names one."""
        name = _mirror_name(owner, agent.profile.name)
        copied = {key: value for key, value in agent.record.items() if key not in ("name", "model")}
        wanted = copied or self._fields(agent.profile)
        if not (present := await self._get(name)):
            with suppress(AgentExists):
                await self._create(name, wanted | {"soul": wanted["soul"] or ""})
        elif _differs(present.model_dump(), wanted):
            await self.change(name, wanted)
        return RemoteAgent(agent.profile, name)

    async def remove_mirror(self, owner: str, name: str) -> None:
        await self.delete(_mirror_name(owner, name))

    async def models(self) -> Mapping[str, str]:
        return {each.name: each.model or each.name for each in (await self.api.call(_Models, "GET", ["models"])).models}

    async def skills(self) -> Mapping[str, str]:
        listed = (await self.api.call(_Skills, "GET", ["skills"])).skills
        return {skill.name: skill.description or "" for skill in listed if skill.enabled}

    async def _get(self, name: str) -> _Agent | None:
        return await self.api.find(_Agent, ["agents", name], "agent")

    async def _create(self, name: str, fields: Mapping[str, Any]) -> AgentProfile:
        try:
            return (await self.api.call(_Agent, "POST", ["agents"], {"name": name, **fields})).remote_agent().profile
        except Refusal as refused:
            if refused.code == 409:
                raise AgentExists(name) from None
            raise

    def _fields(self, profile: AgentProfile) -> dict[str, Any]:
        # DeerFlow shows a model only the name of a skill, and may not have ours at all. A soul it always shows.
        leads = ORCHESTRATION in map(name_key, profile.skills)
        sampling = {key: profile.sampling.get(key) for key in ("temperature", "max_tokens")}
        return {
            "description": profile.description,
            "skills": list(profile.skills),
            "soul": f"{profile.soul}\n\n{self.orchestration.body if leads else ''}".strip(),
            "model_settings": sampling if profile.sampling else None,
        }


def _mirror_name(owner: str, name: str) -> str:
    return "-".join(["muster", *re.findall("[a-z0-9]+", name[:32]), mirror_id(owner, name).hex[-16:]])


def _differs(present: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Return whether a mirror is stale. DeerFlow's May version lacks some fields, and an empty soul reads as None."""
    souls_differ = (present["soul"] or "") != (wanted["soul"] or "")
    return souls_differ or any(present[key] != wanted[key] for key in present.keys() & wanted.keys() - {"soul"})


class DeerFlowCatalog(RemoteCatalog):
    """Keeps the agents of a caller with a DeerFlow account in that account, if DeerFlow accepts the name."""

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
        """Return the caller's id. An agent can rewrite its own soul, so even a shared one is mirrored per caller."""
        return caller.id

    async def _own(self, caller: Caller, names: Collection[str] | None) -> dict[str, RemoteAgent]:
        return await self._agents(caller.upstream_token).find(names) if caller.upstream_token else {}
