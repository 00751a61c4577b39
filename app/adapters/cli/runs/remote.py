"""A server as the place where a command's runs are."""

import asyncio
import re
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

import httpx
from pydantic import BaseModel, HttpUrl, ValidationError

from app.adapters.addresses import is_loopback
from app.adapters.cli.runs.gateway import RECONNECT_SECONDS
from app.auth.first_token import kept_token
from app.errors import BadRequest, Conflict, TooMany, Unauthorized, Unavailable
from app.run_options import can_specialise
from app.runs.requests import PendingDecision, RetryRequest, RunRequest
from app.runs.views import PendingPage, RunPage, RunReceipt
from muster import sse
from muster.exceptions import DSMAError
from muster.run.events import EVENT_TYPES, LogEvent, RunFinished, read_event
from muster.run.views import FileView, RunView, Status
from muster.security import Role

M = TypeVar("M", bound=BaseModel)

_RUNS = "api/multi-agent/runs"
_FILES = "api/files"
_SILENCE_SECONDS = 120
"""A server sends heartbeats, so one that is silent for this long is gone."""
_CONNECT_SECONDS = 10
_PAUSE_SECONDS = 0.5
_MAX_FRAME_BYTES = 256 * 2**20
_ERRORS: dict[int, Callable[[str], DSMAError]] = {
    400: BadRequest,
    401: Unauthorized,
    409: Conflict,
    429: partial(TooMany, retry_after=1),
    503: Unavailable,
}


class _Login(BaseModel):
    access_token: str


class _Caller(BaseModel):
    role: Role


class _Agent(BaseModel):
    name: str
    skills: list[str] | None


class _Agents(BaseModel):
    agents: list[_Agent]


@asynccontextmanager
async def remote_gateway(url: str, token: str | None, data_dir: Path) -> AsyncIterator["Remote"]:
    """With no `token`, a server on this machine is tried with the data folder's, and any with a username alone."""
    try:
        address = httpx.URL(str(HttpUrl(url if "://" in url else f"http://{url}")))
    except ValueError:
        raise DSMAError("--url is not an address such as http://127.0.0.1:8000.") from None
    is_here = is_loopback(address.host)
    timeout = httpx.Timeout(_SILENCE_SECONDS, connect=_CONNECT_SECONDS)
    # httpx would send a request for this machine through `HTTP_PROXY` too, and the admin token with it.
    direct = httpx.AsyncHTTPTransport() if is_here else None
    async with httpx.AsyncClient(base_url=address, timeout=timeout, transport=direct) as http:
        remote = Remote(http)
        if token:
            remote.use(token)
        else:
            await remote.sign_in(await asyncio.to_thread(kept_token, data_dir) if is_here else None)
        yield remote


@dataclass(frozen=True, slots=True)
class Remote:
    """A `Gateway`, with what only `muster runs` needs too."""

    http: httpx.AsyncClient

    def use(self, token: str) -> None:
        if not (token.isascii() and token.strip().isprintable()):
            raise DSMAError("The token has characters that no token has. Paste it again.")
        self.http.headers["authorization"] = f"Bearer {token.strip()}"

    async def sign_in(self, kept: str | None) -> None:
        try:
            self.use(kept or "none")
            await self._json("GET", "api/models")
        except Unauthorized:
            try:
                login = await self._answer(_Login, "POST", "api/v1/auth/login/username", json={"username": "cli"})
                self.use(login.access_token)
            except Unauthorized:
                raise DSMAError("The server wants a token. Pass --token, or set MUSTER_TOKEN.") from None

    async def role(self) -> Role:
        return (await self._answer(_Caller, "GET", "api/v1/auth/me")).role

    async def specialists(self) -> list[str]:
        agents = (await self._answer(_Agents, "GET", "api/agents")).agents
        return [agent.name for agent in agents if can_specialise(agent.name, agent.skills or ())]

    async def start(self, request: RunRequest) -> RunReceipt:
        return await self._answer(RunReceipt, "POST", _RUNS, json=request.model_dump(exclude_unset=True))

    async def page(self, status: Status | None, cursor: str | None, limit: int) -> RunPage:
        asked = {"status": status and status.value, "cursor": cursor, "limit": limit}
        return await self._answer(RunPage, "GET", _RUNS, params={key: value for key, value in asked.items() if value})

    async def get(self, run_id: str) -> RunView:
        return await self._answer(RunView, "GET", _path(run_id))

    async def follow(self, run_id: str) -> AsyncGenerator[LogEvent]:
        """Through a restart of the server, too."""
        seen, heard_at = 0, time.monotonic()
        while True:
            try:
                async with self._request(
                    "GET", f"{_path(run_id)}/events", headers={"last-event-id": str(seen)}
                ) as body:
                    frames, heard_at = sse.FrameReader(_MAX_FRAME_BYTES), time.monotonic()
                    async for chunk in body.aiter_bytes():
                        heard_at = time.monotonic()
                        for frame in (each for each in map(sse.parse, frames.feed(chunk)) if each):
                            if frame.name == "error":
                                break
                            seen += 1  # Ids have no gaps.
                            if frame.name not in EVENT_TYPES:  # A later release's.
                                continue
                            yield (event := read_event(frame.data))
                            if isinstance(event, RunFinished):
                                return
            except Unavailable as error:
                if time.monotonic() - heard_at > RECONNECT_SECONDS:
                    raise DSMAError(f"{error} The run may go on: try `muster runs follow {run_id}`.") from None
            await asyncio.sleep(_PAUSE_SECONDS)

    async def decide(self, run_id: str, entry_id: str, decision: PendingDecision) -> None:
        if not re.fullmatch(r"[\w-]+", entry_id, re.ASCII):
            raise DSMAError(f"{entry_id!r} is not the id of an entry. `muster runs pending` shows them.")
        await self._json("POST", f"{_path(run_id)}/pending/{entry_id}", json=decision.model_dump(exclude_unset=True))

    async def pending(self, limit: int) -> PendingPage:
        return await self._answer(PendingPage, "GET", "api/multi-agent/pending", params={"limit": limit})

    async def steer(self, run_id: str, message: str) -> None:
        await self._json("POST", f"{_path(run_id)}/messages", json={"message": message})

    async def retry(self, run_id: str, request: RetryRequest) -> RunReceipt:
        return await self._answer(
            RunReceipt, "POST", f"{_path(run_id)}/retry", json=request.model_dump(exclude_unset=True)
        )

    async def upload(self, name: str, content: IO[bytes]) -> str:
        return (await self._answer(FileView, "POST", _FILES, files={"file": (name, content)})).id

    async def download(self, file_id: str) -> AsyncGenerator[bytes]:
        async with self._request("GET", f"{_FILES}/{uuid.UUID(file_id)}/content") as response:
            async for chunk in response.aiter_bytes():
                yield chunk

    async def cancel(self, run_id: str) -> RunView:
        return await self._answer(RunView, "POST", f"{_path(run_id)}/cancel")

    async def _answer(self, model: type[M], method: str, path: str, **request: Any) -> M:
        try:
            return model.model_validate(await self._json(method, path, **request))
        except ValidationError:
            raise DSMAError("The server's answer is not one of Muster's. Check --url.") from None

    async def _json(self, method: str, path: str, **request: Any) -> Any:
        async with self._request(method, path, **request) as response:
            return await _json_of(response)

    @asynccontextmanager
    async def _request(self, method: str, path: str, **request: Any) -> AsyncIterator[httpx.Response]:
        try:
            async with self.http.stream(method, path, **request) as response:
                if not response.is_success:
                    raise _ERRORS.get(response.status_code, DSMAError)(str((await _json_of(response)).get("detail")))
                yield response
        except httpx.HTTPError as error:
            raise Unavailable(f"The connection to the server failed ({type(error).__name__}). Check --url.") from None


def _path(run_id: str) -> str:
    try:
        return f"{_RUNS}/{uuid.UUID(run_id.strip())}"
    except ValueError:
        raise DSMAError(f"{run_id!r} is not the id of a run. `muster runs list` shows them.") from None


async def _json_of(response: httpx.Response) -> dict[str, Any]:
    await response.aread()
    try:
        return dict(response.json())
    except (ValueError, TypeError):
        # A proxy answers so while the server behind it restarts.
        kind = Unavailable if response.is_server_error else DSMAError
        raise kind(f"The server answered HTTP {response.status_code}, not in JSON. Is --url Muster's?") from None
