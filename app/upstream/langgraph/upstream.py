"""Puts a LangGraph server's parts together, and tries them for `muster doctor`."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import aiohttp

from app.agents.resolver import AgentResolver
from app.errors import UpstreamError
from app.settings import Settings, UpstreamSettings
from app.store.database import Database
from app.upstream.langgraph.assistants import Assistants
from app.upstream.langgraph.server import LangGraphServer
from app.upstream.protocol import Finding
from app.upstream.remote.api import Api
from app.upstream.remote.catalog import RemoteCatalog
from app.upstream.remote.link import ServerConnection
from app.upstream.remote.upstream import RemoteUpstream


@dataclass(frozen=True, slots=True)
class _ConfiguredAccount:
    """The one account that all callers share."""

    settings: UpstreamSettings

    async def headers(self) -> Mapping[str, str]:
        key, token = self.settings.api_key, self.settings.token
        headers = {"x-api-key": key.get_secret_value()} if key else {}
        return headers | ({"authorization": f"Bearer {token.get_secret_value()}"} if token else {})

    def on_unauthorized(self, headers: Mapping[str, str]) -> None:
        raise UpstreamError(
            "The LangGraph server refused Muster's credentials. Check upstream.api_key and upstream.token.",
            phrase="upstream login failed",
        )


class LangGraphUpstream(RemoteUpstream):
    def __init__(
        self, settings: Settings, database: Database, agents: AgentResolver, session: aiohttp.ClientSession
    ) -> None:
        connection = ServerConnection(
            "The LangGraph server", str(settings.upstream.url).rstrip("/"), session, settings.limits
        )
        self._api = Api(connection, _ConfiguredAccount(settings.upstream))
        self._graph = settings.upstream.graph
        self._assistants = Assistants(self._api, settings)
        server = LangGraphServer(self._api, self._graph)
        catalog = RemoteCatalog(settings, agents, lambda _: self._assistants)
        super().__init__(settings, database, catalog, lambda _: server)

    async def check_ready(self) -> None:
        await self._api.call(dict, "GET", ["info"])

    async def _checkup(self) -> AsyncIterator[Finding | str]:
        yield "upstream"
        await self.check_ready()
        yield Finding("ok", "upstream", "the LangGraph server answers")
        yield "login"
        outside = await self._assistants.find(None)
        yield Finding("ok", "login", "it lets Muster in")
        yield Finding("ok", "agents API", f"on, with {len(outside)} assistants made outside Muster")
        yield "graph"
        if await self._assistants.has_our_graph():
            yield Finding("ok", "graph", f"it has loaded {self._graph}")
        else:
            remedy = "Add Muster's graph to its langgraph.json under that name, or set upstream.graph."
            yield Finding("FAIL", "graph", f"it has no graph {self._graph!r}. {remedy}")
