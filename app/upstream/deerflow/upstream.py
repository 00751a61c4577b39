"""Puts DeerFlow's parts together, and tries them for `muster doctor`."""

import re
from collections.abc import AsyncIterator
from dataclasses import replace

import aiohttp
from pydantic import BaseModel

from app.agents.resolver import AgentResolver
from app.settings import Settings, name_key
from app.settings.checks import unknown_to_upstream
from app.store.database import Database
from app.upstream.deerflow.accounts import Credentials, DeerFlowDirectory, ServiceAccount
from app.upstream.deerflow.catalog import DeerFlowAgents, DeerFlowCatalog
from app.upstream.deerflow.server import DeerFlowServer
from app.upstream.protocol import Finding
from app.upstream.remote.client import Api, ServerConnection
from app.upstream.remote.upstream import RemoteUpstream
from muster.messages import ORCHESTRATION

_API_SUFFIX = re.compile(r"(/api(/langgraph)?)?/*$")
"""People paste the address that their front end uses."""


class _Memory(BaseModel):
    enabled: bool = False
    injection_enabled: bool = False


class DeerFlowUpstream(RemoteUpstream):
    has_sandbox = True

    def __init__(
        self, settings: Settings, database: Database, agents: AgentResolver, session: aiohttp.ClientSession
    ) -> None:
        root = _API_SUFFIX.sub("", str(settings.upstream.url), count=1)
        self._connection = ServerConnection("DeerFlow", f"{root}/api", session, settings.limits)
        credentials = Credentials(self._connection, as_bearer=settings.upstream.auth == "bearer")
        self._settings = settings
        self._service = ServiceAccount(credentials, settings.upstream)
        self.directory: DeerFlowDirectory = DeerFlowDirectory(credentials, self._service, settings.upstream.login_role)
        self._root = replace(self._connection, url=root)
        catalog = DeerFlowCatalog(settings, agents, self._agents)
        super().__init__(settings, database, catalog, lambda token: DeerFlowServer(self._api(token)))

    async def check_ready(self) -> None:
        async with await self._root.send("GET", ["health"], {}) as response:
            await self._root.read(response, dict)

    async def _checkup(self) -> AsyncIterator[Finding | str]:
        yield "upstream"
        await self.check_ready()
        yield Finding("ok", "upstream", "DeerFlow answers")
        yield "login"
        if not self._service.username:
            yield self._without_service_account()
            return
        await self._service.log_in()
        yield Finding("ok", "login", f"the service account {self._service.username} can log in")
        yield "agents API"
        agents = self._agents(None)
        yield Finding("ok", "agents API", f"on, with {len(await agents.find(None))} agents made outside Muster")
        skills = set(map(name_key, await agents.skills()))
        for problem in unknown_to_upstream(self._settings, await agents.models(), skills | {ORCHESTRATION}):
            yield Finding("FAIL", "config", f"on DeerFlow, {problem}")
        where = "in DeerFlow's skills folder too" if ORCHESTRATION in skills else "not needed in DeerFlow's folder"
        yield Finding("ok", "skill", f"{ORCHESTRATION} goes into each leader's soul, and is {where}")
        yield "memory"
        memory = await self._api(None).call(_Memory, "GET", ["memory", "config"])
        if memory.enabled and memory.injection_enabled:
            yield Finding(
                "warn",
                "memory",
                "DeerFlow remembers by account, so callers of the service account can learn of each other's work. "
                "Set memory.enabled to false in DeerFlow's config.",
            )

    def _without_service_account(self) -> Finding:
        ours = self._settings.auth.tokens or self._settings.auth.users
        return Finding(
            "FAIL" if ours else "warn",
            "login",
            "there is no service account, so only callers with a DeerFlow login are served, and the agents API "
            "cannot be tried. Set upstream.username and upstream.password.",
        )

    def _api(self, token: str | None) -> Api:
        return Api(self._connection, self.directory.account(token) if token else self._service)

    def _agents(self, token: str | None) -> DeerFlowAgents:
        return DeerFlowAgents(self._api(token), self._settings.skills[ORCHESTRATION])
