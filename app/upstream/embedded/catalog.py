"""The agents of the config and of the database, and the models and skills of the config."""

import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Row

from app.auth.caller import Caller
from app.errors import BadRequest, Conflict, Forbidden, UpstreamError
from app.settings import Settings, name_key
from app.store import agents as stored
from app.store.database import Database
from app.upstream.protocol import AgentProfile, UnknownAgent
from muster.agents.kinds import AgentConfig
from muster.models.model import Model
from muster.security import Role

_MAX_NAME_LENGTH = 64


class EmbeddedCatalog:
    """A configured agent is everyone's to use and nobody's to change. It hides a created one of the same name."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._configured = {name_key(agent.name): agent for agent in settings.agents}
        self._models = {model.name: model for model in settings.models}

    async def agents(self, caller: Caller, names: Collection[str] | None = None) -> dict[str, AgentProfile]:
        wanted = self._configured if names is None else names
        found = {name: _configured_profile(self._configured[name]) for name in wanted if name in self._configured}
        if names is None or len(found) < len(names):
            rows = await self._database.read(stored.visible, caller.id, names)
            found |= {name: _stored_profile(row) for name, row in sorted(rows.items()) if name not in found}
        return found

    async def create_agent(self, caller: Caller, profile: AgentProfile) -> AgentProfile:
        if profile.shared:
            caller.require(Role.ADMIN)
        name = profile.name
        if name not in self._configured:
            _check_name(name)
            self._check_references(profile)
            if await self._database.write(stored.create, caller.id, name, profile.shared, _fields(profile)):
                return profile
        raise Conflict(f"Agent {name!r} already exists. Change it, or pick another name.", phrase="already exists")

    async def change_agent(self, caller: Caller, name: str, changes: Mapping[str, Any]) -> AgentProfile:
        def change(db: Connection) -> AgentProfile:
            profile = replace(self._changeable(db, caller, name), **changes)
            self._check_references(profile)
            stored.change(db, caller.id, name, _fields(profile))
            return profile

        return await self._database.write(change)

    async def delete_agent(self, caller: Caller, name: str) -> None:
        await self._database.write(lambda db: stored.remove(db, caller.id, self._changeable(db, caller, name).name))

    async def models(self, caller: Caller) -> Mapping[str, str]:
        return {name: model.model or name for name, model in self._models.items()}

    async def skills(self, caller: Caller) -> Mapping[str, str]:
        return {skill.name: skill.description for skill in self._settings.skills.values()}

    async def config_of(self, caller: Caller, name: str) -> AgentConfig:
        """What an `Agent` is built from."""
        if name in self._configured:
            return self._configured[name]
        if profile := (await self.agents(caller, [name])).get(name):
            return AgentConfig(
                name=name, kind="model", model=profile.model, system_prompt=profile.soul, skills=list(profile.skills)
            )
        raise UpstreamError(str(UnknownAgent(name)), phrase=UnknownAgent.phrase)

    def model(self, name: str | None) -> Model:
        """The model of that name, else the default one, else the first that has its key."""
        if name := name or self._settings.default_model:
            if name not in self._models:
                raise UpstreamError(self._unknown_model(name), phrase="unknown model")
            return self._models[name]
        for model in self._models.values():
            if not model.unset_variable():
                return model
        variables = dict.fromkeys(str(model.unset_variable()) for model in self._models.values())
        raise UpstreamError(f"No model has a key. Set one of {', '.join(variables)} in the environment or in .env.")

    def _changeable(self, db: Connection, caller: Caller, name: str) -> AgentProfile:
        if name in self._configured:
            raise Forbidden(f"Agent {name!r} comes from the config file. Change it there.")
        row = stored.visible(db, caller.id, [name]).get(name)
        if row is None:
            raise UnknownAgent(name)
        if row.owner != caller.id:
            raise Forbidden(f"Agent {name!r} is shared, and only the admin who created it can change it.")
        if row.shared:
            caller.require(Role.ADMIN)
        return _stored_profile(row)

    def _check_references(self, profile: AgentProfile) -> None:
        if profile.model and profile.model not in self._models:
            raise BadRequest(self._unknown_model(profile.model), phrase="unknown model")
        if unknown := [skill for skill in profile.skills if name_key(skill) not in self._settings.skills]:
            raise BadRequest(f"Unknown skills: {', '.join(map(repr, unknown))}. GET /api/skills lists the known ones.")

    def _unknown_model(self, name: str) -> str:
        return f"Model {name!r} is unknown. Use one of: {', '.join(self._models)}."


def _check_name(name: str) -> None:
    # Letters, marks and numbers of any script. A name goes into URL paths, and must not read as `.` or `..`.
    allowed = all(unicodedata.category(character)[0] in "LMN" or character in "-_." for character in name)
    if not (allowed and name[:1].isalnum() and len(name) <= _MAX_NAME_LENGTH):
        raise BadRequest(
            f"{name!r} cannot name an agent. Use up to {_MAX_NAME_LENGTH} letters, digits, hyphens, underscores "
            "and dots, beginning with a letter or a digit."
        )


def _fields(profile: AgentProfile) -> dict[str, Any]:
    return {"description": profile.description, "model": profile.model, "skills": profile.skills, "soul": profile.soul}


def _stored_profile(row: Row[Any]) -> AgentProfile:
    return AgentProfile(row.name, shared=row.shared, **row.profile)


def _configured_profile(agent: AgentConfig) -> AgentProfile:
    return AgentProfile(
        name_key(agent.name),
        agent.description or agent.role or "",
        agent.model,
        agent.skills,
        agent.system_prompt,
        shared=True,
        model_backed=agent.kind == "model",
    )
