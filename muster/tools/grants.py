"""Turns an agent's `tools`, each `server` or `server.tool`, into what it may use of the declared servers."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from muster.exceptions import ConfigError
from muster.messages import Tool
from muster.tools.config import ToolServerConfig
from muster.tools.schemas import portable_schema
from muster.tools.server import ToolServer
from muster.tools.toolbox import AvailableTool, ToolFailed, wire_name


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
