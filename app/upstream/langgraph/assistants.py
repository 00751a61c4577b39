"""A LangGraph server's assistants as agents."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError

from app.agents.roster import AgentProfile
from app.settings import Settings, name_key
from app.upstream.langgraph.context import GraphContext
from app.upstream.protocol import configured_models, configured_skills
from app.upstream.remote.api import Api
from app.upstream.remote.failures import Refusal
from app.upstream.remote.paging import paginate
from app.upstream.remote.residents import RemoteAgent, mirror_id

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
    """Models and skills are those of our config, which our graph reads too."""

    api: Api
    settings: Settings

    async def find(self, names: Collection[str] | None) -> dict[str, RemoteAgent]:
        """Of several with one name, the oldest, so that a newcomer cannot take its place."""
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
            if not refused.misses("assistant"):
                raise

    async def models(self) -> Mapping[str, str]:
        return configured_models(self.settings)

    async def skills(self) -> Mapping[str, str]:
        return configured_skills(self.settings)

    async def _page(self, wanted: Mapping[str, str], limit: int, offset: int) -> list[_Assistant]:
        body = {**wanted, "limit": limit, "offset": offset}
        return await self.api.call(list[_Assistant], "POST", ["assistants", "search"], body)

    def _is_outside(self, assistant: _Assistant) -> bool:
        """A server makes an assistant for each graph. That for ours has no persona, and is nobody's specialist."""
        metadata, graph = assistant.metadata or {}, self.settings.upstream.graph
        return _MIRROR_OF not in metadata and not assistant.graph_id == assistant.name == graph

    def _remote_agent(self, name: str, assistant: _Assistant) -> RemoteAgent:
        """Another graph's context is its own business, and may hold keys."""
        context = GraphContext()
        if assistant.graph_id == self.settings.upstream.graph:
            with suppress(ValidationError):  # Its turns fail, and say why. The others' need not.
                context = GraphContext.model_validate(assistant.context or {})
        profile = AgentProfile(
            name, assistant.description or "", context.model, context.skills, context.system_prompt, tools=context.tools
        )
        return RemoteAgent(profile, assistant.assistant_id, {"graph_id": assistant.graph_id})
