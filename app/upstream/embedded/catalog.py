"""The agents of the roster, and the models and skills of the config."""

from collections.abc import Collection, Mapping
from typing import Any

from app.auth.caller import Caller
from app.errors import UpstreamError
from app.settings import Settings
from app.upstream.protocol import AgentProfile, UnknownAgent
from app.upstream.references import check_references, configured_models, configured_skills
from app.upstream.roster import Roster
from muster.agents.kinds import AgentConfig


class EmbeddedCatalog:
    def __init__(self, settings: Settings, roster: Roster) -> None:
        self._settings = settings
        self._roster = roster

    async def agents(self, caller: Caller, names: Collection[str] | None = None) -> dict[str, AgentProfile]:
        return await self._roster.find(caller, names)

    async def create_agent(self, caller: Caller, profile: AgentProfile) -> AgentProfile:
        await check_references(self, caller, profile.model, profile.skills)
        await self._roster.create(caller, profile)
        return profile

    async def change_agent(self, caller: Caller, name: str, changes: Mapping[str, Any]) -> AgentProfile:
        await check_references(self, caller, changes.get("model"), changes.get("skills", ()))
        return await self._roster.change(caller, name, changes)

    async def delete_agent(self, caller: Caller, name: str) -> None:
        await self._roster.delete(caller, name)

    async def models(self, caller: Caller) -> Mapping[str, str]:
        return configured_models(self._settings)

    async def skills(self, caller: Caller) -> Mapping[str, str]:
        return configured_skills(self._settings)

    async def config_of(self, caller: Caller, name: str) -> AgentConfig:
        """What an `Agent` is built from."""
        if name in self._roster.configured:
            return self._roster.configured[name]
        if profile := (await self.agents(caller, [name])).get(name):
            return AgentConfig(
                name=name,
                kind="model",
                model=profile.model,
                system_prompt=profile.soul,
                skills=list(profile.skills),
                tools=list(profile.tools),
            )
        raise UpstreamError(str(UnknownAgent(name)), phrase=UnknownAgent.phrase)
