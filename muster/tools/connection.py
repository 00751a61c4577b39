"""One connection to an MCP server. The SDK takes a second to import, so nothing imports this before it is needed."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from muster.models.messages import Tool
from muster.models.model import MAX_REPLY_BYTES
from muster.plain_json import as_json
from muster.tools.config import ToolServerConfig
from muster.tools.source import ToolFailed

_MAX_PAGES = 100


@dataclass(frozen=True, slots=True)
class Connection:
    """Its methods raise `ConnectionError` once it is of no more use."""

    client: Client

    async def tools(self) -> list[Tool]:
        found: list[Tool] = []
        cursor = None
        for _ in range(_MAX_PAGES):
            async with _still_open():
                page = await self.client.list_tools(cursor=cursor)
            found += (Tool(tool.name, tool.description or "", tool.input_schema) for tool in page.tools)
            if not (cursor := page.next_cursor):
                return found
        raise ToolFailed(f"its list of tools has more than {_MAX_PAGES} pages")

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        async with _still_open():
            result = await self.client.call_tool(name, arguments)
        text = "\n".join(map(_text_of, result.content))
        if not text and result.structured_content is not None:
            text = as_json(result.structured_content).decode()
        if result.is_error:
            raise ToolFailed(text or "The tool failed.")
        return text


@asynccontextmanager
async def connect(config: ToolServerConfig) -> AsyncIterator[Connection]:
    async with AsyncExitStack() as opened:
        if config.command:
            env = {name: value.get_secret_value() for name, value in config.env.items()}
            program = StdioServerParameters(command=config.command, args=config.args, env=env, cwd=config.cwd)
            transport = stdio_client(program, sys.__stderr__ or sys.stderr)
        else:
            headers = {name: value.get_secret_value() for name, value in config.headers.items()}
            # In a thread, as it reads the CA certificates. Each call has a deadline of ours.
            http = await asyncio.to_thread(httpx2.AsyncClient, headers=headers, timeout=None)
            transport = streamable_http_client(
                str(config.url),
                http_client=await opened.enter_async_context(http),
                max_sse_event_size=MAX_REPLY_BYTES,
                keep_open_on_network_error=True,
            )
        yield Connection(await opened.enter_async_context(Client(transport)))


@asynccontextmanager
async def _still_open() -> AsyncIterator[None]:
    try:
        yield
    except (ConnectionClosedError, SessionNotFoundError):
        raise ConnectionError("the connection closed") from None


def _text_of(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[{block.name}: {block.uri}]"
    return f"[{block.type} left out: only text reaches you]"
