"""The two places where `muster ask` can run its team: this process, or a server."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from pydantic import HttpUrl

from app.adapters.addresses import is_loopback
from app.auth.first_token import ADMIN, kept_token
from app.services import Services, open_services
from app.settings import Settings
from app.teams.assembly import DEFAULT_LEADER
from app.teams.job import Gateway
from app.teams.router import TeamTurn
from app.teams.team import Team
from app.upstream.references import ORCHESTRATION
from muster.exceptions import DSMAError
from muster.models.http import NETWORK_ERRORS, open_http

_SILENCE_SECONDS = 120
"""A server sends heartbeats, so one that is silent for this long is gone."""


@asynccontextmanager
async def local_gateway(settings: Settings) -> AsyncIterator[Gateway]:
    """Acts as the caller of the data folder's admin token."""
    logging.getLogger("app.teams").setLevel(logging.ERROR)  # The job shows failed turns itself.
    async with open_services(settings) as services:
        try:
            yield _Local(services)
        finally:
            services.runner.stop_all()


@asynccontextmanager
async def remote_gateway(url: str, token: str | None, data_dir: Path) -> AsyncIterator[Gateway]:
    """With no `token`, a server on this machine is tried with the data folder's, and any with a username alone."""
    try:
        address = httpx.URL(str(HttpUrl(url if "://" in url else f"http://{url}")))
    except ValueError:
        raise DSMAError("--url is not an address such as http://127.0.0.1:8000.") from None
    async with open_http() as http:
        http.base_url, http.timeout = address, httpx.Timeout(_SILENCE_SECONDS, connect=10)
        remote = _Remote(http)
        if token:
            remote.use(token)
        else:
            await remote.sign_in(await asyncio.to_thread(kept_token, data_dir) if is_loopback(address.host) else None)
        yield remote


def _can_specialise(name: str, skills: Sequence[str]) -> bool:
    return name != DEFAULT_LEADER and ORCHESTRATION not in skills


@dataclass(frozen=True, slots=True)
class _Local:
    services: Services

    async def specialists(self) -> list[str]:
        profiles = await self.services.upstream.catalog.agents(ADMIN)
        return [name for name, profile in profiles.items() if _can_specialise(name, profile.skills)]

    async def assemble(self, agent_names: Sequence[str]) -> Team:
        return await self.services.assembly.assemble(ADMIN, agent_names, DEFAULT_LEADER, None)

    async def stream(self, asked: TeamTurn) -> AsyncGenerator[bytes]:
        turn = await self.services.router.start(ADMIN, asked)
        async for frames in turn.feed.read():
            yield frames


class _Refused(DSMAError):
    """The server wants another token."""


@dataclass(frozen=True, slots=True)
class _Remote:
    http: httpx.AsyncClient

    def use(self, token: str) -> None:
        if not (token.isascii() and token.strip().isprintable()):
            raise DSMAError("The token has characters that no token has. Paste it again.")
        self.http.headers["authorization"] = f"Bearer {token.strip()}"

    async def sign_in(self, kept: str | None) -> None:
        try:
            self.use(kept or "none")
            await self._json("GET", "api/models")
        except _Refused:
            try:
                self.use((await self._json("POST", "api/v1/auth/login/username", {"username": "cli"}))["access_token"])
            except _Refused:
                raise DSMAError("The server wants a token. Pass --token, or set MUSTER_TOKEN.") from None

    async def specialists(self) -> list[str]:
        agents = (await self._json("GET", "api/agents"))["agents"]
        return [agent["name"] for agent in agents if _can_specialise(agent["name"], agent["skills"] or ())]

    async def assemble(self, agent_names: Sequence[str]) -> Team:
        return Team((await self._json("POST", "api/multi-agent/init", {"agent_names": agent_names}))["thread_ids"])

    async def stream(self, asked: TeamTurn) -> AsyncGenerator[bytes]:
        body = {
            "agent_type": "leader" if asked.leads else "special",
            "d_agent_thread_id": asked.team.threads,
            "agent_name": asked.agent,
            "new_message": asked.message,
            "model": asked.model,
        }
        async with self._request("POST", "api/multi-agent/run/stream", body) as response:
            async for chunk in response.aiter_bytes():
                yield chunk

    async def _json(self, method: str, path: str, body: object = None) -> Any:
        async with self._request(method, path, body) as response:
            return await _json_of(response)

    @asynccontextmanager
    async def _request(self, method: str, path: str, body: object) -> AsyncIterator[httpx.Response]:
        try:
            async with self.http.stream(method, path, json=body) as response:
                if not response.is_success:
                    detail = (await _json_of(response)).get("detail")
                    raise (_Refused if response.status_code == 401 else DSMAError)(f"{detail}")
                yield response
        except NETWORK_ERRORS as error:
            raise DSMAError(f"The connection to the server failed ({type(error).__name__}). Check --url.") from None


async def _json_of(response: httpx.Response) -> dict[str, Any]:
    await response.aread()
    try:
        return dict(response.json())
    except (ValueError, TypeError):
        raise DSMAError(f"The server answered HTTP {response.status_code}, not in JSON. Is --url Muster's?") from None
