"""The agents of the config and those that callers have created, on any upstream, and the tools they may be given."""

import asyncio
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import Field

from app.auth.caller import Caller
from app.errors import BadRequest, Conflict, Forbidden, NotFound
from app.settings import Settings, name_key
from app.store import agents as stored
from app.store.connection import Connection, Row
from app.store.database import Database
from muster.agents.kinds import AgentConfig
from muster.exceptions import ConfigError
from muster.run.views import View
from muster.security import Role
from muster.tools.server import ToolServer, ToolServers
from muster.tools.toolbox import ToolFailed

_MAX_NAME_LENGTH = 64


class UnknownAgent(NotFound):
    phrase = "agent not found"

    def __init__(self, name: str) -> None:
        super().__init__(f"You have no agent {name!r}. GET /api/agents lists yours, and POST creates one.")


class AgentExists(Conflict):
    phrase = "already exists"

    def __init__(self, name: str) -> None:
        super().__init__(f"Agent {name!r} already exists. Change it, or pick another name.")


@dataclass(frozen=True, slots=True)
class AgentProfile:
    name: str
    description: str = ""
    model: str | None = None
    skills: Sequence[str] = ()
    soul: str = ""
    """Its system prompt."""
    shared: bool = False
    model_backed: bool = True
    sampling: Mapping[str, float] = field(default_factory=dict)
    """`temperature` and `max_tokens`, where the config sets them."""
    tools: Sequence[str] = ()
    creator: str | None = None
    """The caller's id, of an agent that is stored here."""
    write_files: bool = False


class AgentRegistry:
    """A configured agent is everyone's to use and nobody's to change. It hides a created one of the same name."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        self.configured = {name_key(agent.name): agent for agent in settings.agents}

    async def find(self, caller: Caller, names: Collection[str] | None) -> dict[str, AgentProfile]:
        wanted = self.configured if names is None else names
        found = {name: profile_of(self.configured[name]) for name in wanted if name in self.configured}
        if names is None or len(found) < len(names):
            rows = await self._database.read(stored.visible, caller.id, names)
            found |= {name: _stored_profile(row) for name, row in sorted(rows.items()) if name not in found}
        return found

    async def create(self, caller: Caller, profile: AgentProfile) -> None:
        if profile.shared:
            caller.require(Role.ADMIN)
        name = profile.name
        if name not in self.configured:
            _check_name(name)
            if await self._database.write(stored.create, caller.id, name, profile.shared, _fields(profile)):
                return
        raise AgentExists(name)

    async def change(self, caller: Caller, name: str, changes: Mapping[str, Any]) -> AgentProfile:
        def change(db: Connection) -> AgentProfile:
            profile = replace(self._changeable(db, caller, name), **changes)
            stored.change(db, caller.id, name, _fields(profile))
            return profile

        return await self._database.write(change)

    async def changeable(self, caller: Caller, name: str) -> AgentProfile:
        """The agent, or the reason why this caller cannot change it."""
        return await self._database.read(self._changeable, caller, name)

    async def delete(self, caller: Caller, name: str) -> None:
        await self._database.write(lambda db: stored.remove(db, caller.id, self._changeable(db, caller, name).name))

    def _changeable(self, db: Connection, caller: Caller, name: str) -> AgentProfile:
        if name in self.configured:
            raise Forbidden(f"Agent {name!r} comes from the config file. Change it there.")
        row = stored.visible(db, caller.id, [name]).get(name)
        if row is None:
            raise UnknownAgent(name)
        if row.owner != caller.id:
            raise Forbidden(f"Agent {name!r} is shared, and only the admin who created it can change it.")
        if row.shared:
            caller.require(Role.ADMIN)
        return _stored_profile(row)


def _check_name(name: str) -> None:
    # Letters, marks and numbers of any script. A name goes into URL paths, and must not read as `.` or `..`.
    allowed = all(unicodedata.category(character)[0] in "LMN" or character in "-_." for character in name)
    if not (allowed and name[:1].isalnum() and len(name) <= _MAX_NAME_LENGTH):
        raise BadRequest(
            f"{name!r} cannot name an agent. Use up to {_MAX_NAME_LENGTH} letters, digits, hyphens, underscores "
            "and dots, beginning with a letter or a digit."
        )


def _fields(profile: AgentProfile) -> dict[str, Any]:
    return {name: getattr(profile, name) for name in ("description", "model", "skills", "soul", "tools", "write_files")}


def _stored_profile(row: Row) -> AgentProfile:
    return AgentProfile(row.name, shared=row.shared, creator=row.owner, **row.profile)


def profile_of(agent: AgentConfig) -> AgentProfile:
    return AgentProfile(
        name_key(agent.name),
        agent.description or agent.role or "",
        agent.model,
        agent.skills,
        agent.system_prompt,
        shared=True,
        model_backed=agent.kind == "model",
        sampling=agent.model_dump(include={"temperature", "max_tokens"}, exclude_none=True),
        tools=list(map(str, agent.tools)),
        write_files=agent.write_files,
    )


class ToolView(View):
    name: str = Field(description="As an agent's `tools` names it: `server.tool`.")
    description: str


class ToolServerView(View):
    name: str
    description: str
    tools: list[ToolView]
    error: str | None = Field(description="Why its tools are not known, where it does not answer.")


class ToolList(View):
    servers: list[ToolServerView]


@dataclass(frozen=True, slots=True)
class ToolCatalog:
    settings: Settings
    servers: ToolServers

    async def listed(self, caller: Caller) -> ToolList:
        servers = () if self._on_deerflow else self.servers.by_name.values()
        open_to = [server for server in servers if caller.role.includes(server.config.role)]
        return ToolList(servers=await asyncio.gather(*map(self.view, open_to)))

    def check_grant(self, caller: Caller, tools: Sequence[str]) -> None:
        if tools and self._on_deerflow:
            raise BadRequest("An agent on DeerFlow has DeerFlow's tools. Leave `tools` out.", phrase="unknown tools")
        try:
            grants = self.servers.grants(tools)
        except ConfigError as error:
            raise BadRequest(str(error), phrase="unknown tools") from None
        for grant in grants:
            caller.require(grant.server.config.role)

    async def view(self, server: ToolServer) -> ToolServerView:
        config = server.config
        try:
            tools, error = await server.tools(self.settings.limits.tool_seconds), None
        except ToolFailed as failure:
            tools, error = [], str(failure)
        views = [ToolView(name=f"{config.name}.{tool.name}", description=tool.description) for tool in tools]
        return ToolServerView(name=config.name, description=config.description, tools=views, error=error)

    @property
    def _on_deerflow(self) -> bool:
        return self.settings.upstream.kind == "deerflow"
