"""A LangGraph server as the upstream: its assistants as agents, and its checks for `muster doctor`."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import aiohttp
from pydantic import BaseModel, ValidationError

from app.agents.registry import AgentProfile
from app.agents.resolver import AgentResolver
from app.errors import UpstreamError
from app.settings import Settings, UpstreamSettings, name_key
from app.store.database import Database
from app.upstream.langgraph.context import GraphContext
from app.upstream.langgraph.server import LangGraphServer
from app.upstream.protocol import Finding, configured_models, configured_skills
from app.upstream.remote.catalog import RemoteAgent, RemoteCatalog, mirror_id
from app.upstream.remote.client import Api, Refusal, ServerConnection
from app.upstream.remote.server import paginate
from app.upstream.remote.upstream import RemoteUpstream

_MIRROR_OF = "muster_agent"


class _Assistant(BaseModel):
    assistant_id: str
    graph_id: str
    name: str | None = None
    description: str | None = None
    context: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    created_at: str = ""


@dataclass(frozen=True, slots=True)
class Assistants:
    """A LangGraph server's assistants as `RemoteAgents`.

    Models and skills come from the config that both sides read.
    """

    api: Api
    settings: Settings

    async def find(self, names: Collection[str] | None) -> dict[str, RemoteAgent]:
        """Return the named assistants, or all. The oldest of any name wins, so that a newer one cannot replace it."""
        # PostgreSQL, under such a server, refuses to search for a NUL.
        if names is not None and not (names := [name for name in names if "\0" not in name]):
            return {}
        # The search is for a part of the name, in any case.
        wanted = {"name": next(iter(names))} if names and len(names) == 1 else {}
        listed = paginate(self.api.connection.name, partial(self._page, wanted))
        outside = [assistant async for assistant in listed if self._is_outside(assistant)]
        found: dict[str, RemoteAgent] = {}
        for assistant in sorted(outside, key=lambda each: each.created_at):
            name = name_key(assistant.name or "")
            if name and (names is None or name in names):
                found.setdefault(name, self._remote_agent(name, assistant))
        return found

    async def has_our_graph(self) -> bool:
        return bool(await self._page({"graph_id": self.settings.upstream.graph}, 1, 0))

    async def mirror(self, owner: str, agent: RemoteAgent) -> RemoteAgent:
        profile, assistant_id = agent.profile, str(mirror_id(owner, agent.profile.name))
        context = {"name": profile.name, "system_prompt": profile.soul, "skills": list(profile.skills)}
        context["tools"] = list(profile.tools)
        wanted = {
            "graph_id": self.settings.upstream.graph,
            # With the agent's name in it, a search for that name would page through every caller's mirror.
            "name": f"muster-{assistant_id}",
            "description": profile.description,
            # Aegra takes two assistants with equal contexts for one, so the id is in there too.
            "context": {**context, **profile.sampling, "model": profile.model, "mirror": assistant_id},
            "metadata": {_MIRROR_OF: profile.name},
        }
        present = await self.api.find(_Assistant, ["assistants", assistant_id], "not found")
        if present is None:
            await self.api.do(
                "POST", ["assistants"], wanted | {"assistant_id": assistant_id, "if_exists": "do_nothing"}
            )
        elif (present.graph_id, present.context) != (wanted["graph_id"], wanted["context"]):
            await self.api.do("PATCH", ["assistants", assistant_id], wanted)
        return RemoteAgent(profile, assistant_id, wanted)

    async def remove_mirror(self, owner: str, name: str) -> None:
        try:
            await self.api.do("DELETE", ["assistants", str(mirror_id(owner, name))])
        except Refusal as refused:
            if not refused.is_not_found("assistant"):
                raise

    async def models(self) -> Mapping[str, str]:
        return configured_models(self.settings)

    async def skills(self) -> Mapping[str, str]:
        return configured_skills(self.settings)

    async def _page(self, wanted: Mapping[str, str], limit: int, offset: int) -> list[_Assistant]:
        body = {**wanted, "limit": limit, "offset": offset}
        return await self.api.call(list[_Assistant], "POST", ["assistants", "search"], body)

    def _is_outside(self, assistant: _Assistant) -> bool:
        """Return whether an assistant is neither a mirror nor the default one of our graph, which has no persona."""
        metadata, graph = assistant.metadata or {}, self.settings.upstream.graph
        return _MIRROR_OF not in metadata and not assistant.graph_id == assistant.name == graph

    def _remote_agent(self, name: str, assistant: _Assistant) -> RemoteAgent:
        """Return an assistant as an agent. Another graph's context is not read, as it may hold API keys."""
        context = GraphContext()
        if assistant.graph_id == self.settings.upstream.graph:
            with suppress(ValidationError):  # Its own turns will fail and say why, but others' should not.
                context = GraphContext.model_validate(assistant.context or {})
        profile = AgentProfile(
            name, assistant.description or "", context.model, context.skills, context.system_prompt, tools=context.tools
        )
        return RemoteAgent(profile, assistant.assistant_id, {"graph_id": assistant.graph_id})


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
