"""Which tools a caller may give to the agents that it creates."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from app.auth.caller import Caller
from app.errors import BadRequest
from app.settings import Settings
from muster.exceptions import ConfigError
from muster.run.views import View
from muster.tools.grants import ToolServers
from muster.tools.server import ToolServer
from muster.tools.toolbox import ToolFailed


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
