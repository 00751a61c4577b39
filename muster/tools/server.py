"""MCP servers, and what an agent's `tools`, each `server` or `server.tool`, let it use of them.

A server is started when it is first needed, shared by all turns, and started again after it has failed.
"""

import asyncio
import importlib
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from muster.exceptions import ConfigError
from muster.messages import Tool
from muster.tools.config import ToolServerConfig
from muster.tools.toolbox import (
    AvailableTool,
    Dialog,
    ToolContext,
    ToolFailed,
    ToolOutput,
    portable_schema,
    unwrap_error,
    wire_name,
)

if TYPE_CHECKING:
    from muster.tools.connection import ListedTool, McpConnection

logger = logging.getLogger(__name__)

_RESTART_SECONDS = 1
"""After a failed start, so that a server which dies at once is not started for every turn."""


class _Link:
    """A task of its own holds the connection: the SDK's must be opened and closed by one, and it outlasts turns."""

    def __init__(self, config: ToolServerConfig) -> None:
        self.calls = 0
        """Of tools, under way. A server that is busy with one may be slow to list them, and is not hung."""
        self._config = config
        self._opened: asyncio.Future[McpConnection | BaseException] = asyncio.Future()
        self.is_dropped = False
        self.task = asyncio.create_task(self._hold(), context=Context())

    async def connection(self) -> "McpConnection":
        opened = await asyncio.shield(self._opened)
        if isinstance(opened, BaseException):
            raise ToolFailed(_cause(opened))
        return opened

    @property
    def is_open(self) -> bool:
        return self._opened.done() and not isinstance(self._opened.result(), BaseException)

    def drop(self) -> None:
        # Once only: a second cancellation would break off the SDK's stopping of the process.
        if not self.is_dropped:
            self.is_dropped = True
            self.task.cancel()

    async def _hold(self) -> None:
        try:
            module = await asyncio.to_thread(importlib.import_module, "muster.tools.connection")
            async with module.McpConnection(self._config).opened() as connection:
                self._opened.set_result(connection)
                await asyncio.Future()
        except Exception as error:
            if not self._opened.done():
                self._opened.set_result(error)
                await asyncio.sleep(_RESTART_SECONDS)
        finally:
            self.is_dropped = True
            if not self._opened.done():
                self._opened.set_result(ConnectionError("it was stopped"))


class ToolServer:
    """Its methods raise `ToolFailed`."""

    def __init__(self, config: ToolServerConfig) -> None:
        self.config = config
        self._links: dict[_Link, asyncio.AbstractEventLoop] = {}
        """A connection serves only the loop that opened it."""

    async def tools(self, timeout: float) -> list["ListedTool"]:
        """Asked anew for each turn, which also finds a server that has died since the last."""
        tools, config = await self._listed(timeout), self.config
        # The name may be a slip for that of a tool which would then run unapproved.
        if not isinstance(config.approve, bool) and (unknown := {*config.approve} - {tool.name for tool in tools}):
            cause = ToolFailed(f"`approve` names {', '.join(sorted(unknown))}, which it lacks. Correct the config")
            raise self._failure("is disabled", cause)
        return tools

    async def _listed(self, timeout: float) -> list["ListedTool"]:
        link = self._link()
        try:
            async with asyncio.timeout(max(timeout, self.config.timeout or 0)):
                with suppress(ConnectionError):
                    async with self._using(link) as connection:
                        return await connection.tools()
                async with self._using(link := self._link()) as connection:
                    return await connection.tools()
        except Exception as error:
            if (isinstance(error, TimeoutError) or link.is_open) and not link.calls:
                link.drop()  # Whatever is wrong with it, the next turn gets a new one.
            raise self._failure("cannot be used", error) from None

    async def call(self, name: str, arguments: dict[str, Any], context: ToolContext, dialog: Dialog) -> ToolOutput:
        """Made a second time only where the server has turned it away: it may have acted before it died."""
        try:
            try:
                output, failed = await self._call(name, arguments, context, dialog)
            except ConnectionRefusedError:
                output, failed = await self._call(name, arguments, context, dialog)
        except Exception as error:
            raise self._failure("gave no result", error) from None
        if failed:
            raise ToolFailed(self.config.without_secrets(output.text) or "The tool failed.")
        return output

    async def aclose(self) -> None:
        ours = [link for link, loop in list(self._links.items()) if loop is asyncio.get_running_loop()]
        for link in ours:
            link.drop()
        await asyncio.gather(*(link.task for link in ours), return_exceptions=True)

    async def _call(
        self, name: str, arguments: dict[str, Any], context: ToolContext, dialog: Dialog
    ) -> tuple[ToolOutput, bool]:
        link = self._link()
        link.calls += 1
        try:
            async with self._using(link) as connection:
                return await connection.call(name, arguments, context, dialog)
        finally:
            link.calls -= 1

    def _link(self) -> _Link:
        running = asyncio.get_running_loop()
        for link, loop in list(self._links.items()):
            if loop is running and not link.is_dropped:
                return link
        self._links[new := _Link(self.config)] = running
        new.task.add_done_callback(lambda _: self._links.pop(new))
        return new

    @asynccontextmanager
    async def _using(self, link: _Link) -> AsyncIterator["McpConnection"]:
        try:
            yield await link.connection()
        except ConnectionError:
            link.drop()
            raise

    def _failure(self, what: str, error: Exception) -> ToolFailed:
        cause = self.config.without_secrets(_cause(error)).partition("\n")[0][:300].rstrip(".")
        logger.warning("The tool server %s %s: %r", self.config.name, what, cause)
        return ToolFailed(f"The tool server {self.config.name} {what}: {cause}.")


def _cause(error: BaseException) -> str:
    error = unwrap_error(error)
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, FileNotFoundError):
        return "its command, or its cwd, was not found"
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return text or type(error).__name__


def server_of(entry: str) -> str:
    return entry.partition(".")[0].strip().lower()


@dataclass(frozen=True, slots=True)
class Grant:
    server: ToolServer
    names: frozenset[str] | None
    """None means all its tools."""

    @property
    def needs_approval(self) -> bool:
        """Whether any of its tools does."""
        config = self.server.config
        return bool(config.approve) if self.names is None else any(map(config.needs_approval, self.names))

    async def available_tools(self, timeout: float) -> Sequence[AvailableTool]:
        config = self.server.config
        tools = await self.server.tools(timeout)
        granted = [tool for tool in tools if self.names is None or tool.name in self.names]
        if not granted:
            raise ToolFailed(f"The tool server {config.name} has none of the tools that this agent lists.")
        return [
            AvailableTool(
                Tool(wire_name(f"{config.name}__{tool.name}"), tool.description, portable_schema(tool.parameters)),
                partial(self.server.call, tool.name),
                config.timeout,
                tool.repeatable,
                config.needs_approval(tool.name),
                config.approver_role,
            )
            for tool in granted
        ]


@dataclass(frozen=True, slots=True)
class ToolServers:
    by_name: dict[str, ToolServer] = field(default_factory=dict)
    """In lower case."""

    @classmethod
    def of(cls, configs: Iterable[ToolServerConfig]) -> "ToolServers":
        """Starts none of them."""
        servers = cls()
        for config in configs:
            if servers.by_name.setdefault(config.name.lower(), server := ToolServer(config)) is not server:
                raise ConfigError(f"Two tool servers are named {config.name!r}. Rename one.")
        return servers

    def grants(self, entries: Iterable[str]) -> list[Grant]:
        wanted = defaultdict[str, set[str]](set)
        for entry in entries:
            if server_of(entry) not in self.by_name or entry.strip().endswith("."):
                known = ", ".join(self.by_name) or "none yet"
                raise ConfigError(f"Unknown tools: {entry!r}. Write SERVER or SERVER.TOOL, of tool_servers: {known}.")
            wanted[server_of(entry)].add(entry.partition(".")[2].strip())
        return [Grant(self.by_name[key], None if "" in names else frozenset(names)) for key, names in wanted.items()]

    async def aclose(self) -> None:
        await asyncio.gather(*(server.aclose() for server in self.by_name.values()))
