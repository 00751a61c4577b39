"""Starts each tool server, and looks for the tools that the configured agents list."""

import asyncio
from contextlib import aclosing

from app.agents.tools import ToolCatalog
from app.settings import Settings
from app.upstream.protocol import Finding
from muster.tools.grants import ToolServers
from muster.tools.server import ToolServer


async def check_tools(settings: Settings) -> list[Finding]:
    async with aclosing(ToolServers.of(settings.tool_servers)) as servers:
        catalog = ToolCatalog(settings, servers)
        return await asyncio.gather(*(_check(catalog, server) for server in servers.by_name.values()))


async def _check(catalog: ToolCatalog, server: ToolServer) -> Finding:
    view = await catalog.view(server)
    subject = f"tools {view.name}"
    if view.error:
        return Finding("FAIL", subject, f"{view.error} Check its entry under tool_servers.")
    has = [tool.name.partition(".")[2] for tool in view.tools]
    agents = (each for agent in catalog.settings.agents for each in agent.with_inline_backends())
    for agent in agents:
        for grant in catalog.servers.grants(map(str, agent.tools)):
            if grant.server is server and (unknown := sorted((grant.names or set()) - {*has})):
                text = f"agent {agent.name} lists {', '.join(unknown)}, which it lacks. Use: {', '.join(has)}."
                return Finding("FAIL", subject, text)
    return Finding("ok", subject, ", ".join(has) or "it has no tools")
