"""`muster mcp`."""

import asyncio
import logging
import os
from typing import Any

from anyio import BrokenResourceError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.types import CallToolRequestParams, CallToolResult, ListToolsResult

from app.adapters.mcp.stdio import stdio_streams
from app.adapters.mcp.tools import TOOLS, call_tool
from app.services import open_coordination_alone
from app.settings import Settings
from muster import __version__

_NAME = "deepseek-multi-agent-plugin"
"""The name by which hosts already know these tools."""


async def serve_mcp(settings: Settings) -> None:
    """Serves any number of requests at once, until the input ends."""
    level = logging.getLevelNamesMapping().get(os.environ.get("MCP_LOG_LEVEL", "").upper(), logging.ERROR)
    for name in ("app", "mcp"):
        logging.getLogger(name).setLevel(level)

    async def on_list_tools(_context: ServerRequestContext[Any], _params: object) -> ListToolsResult:
        return ListToolsResult(tools=TOOLS)

    async def on_call_tool(_context: ServerRequestContext[Any], params: CallToolRequestParams) -> CallToolResult:
        return await call_tool(coordination, params.name, params.arguments or {})

    server = Server(_NAME, title="Muster", version=__version__, on_list_tools=on_list_tools, on_call_tool=on_call_tool)
    try:
        async with open_coordination_alone(settings) as coordination:
            serving = asyncio.create_task(_serve(server))
            await asyncio.wait([serving])
    except asyncio.CancelledError:
        # A signal. The runs have been stopped and stored, and nothing can interrupt the SDK's wait for a line.
        os._exit(0)
    try:
        serving.result()
    except* (BrokenPipeError, BrokenResourceError):
        # The host has gone. Left to tidy up, Python 3.13 would complain of the reply that the SDK still buffers.
        os._exit(0)


async def _serve(server: Server[Any]) -> None:
    async with stdio_streams() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
