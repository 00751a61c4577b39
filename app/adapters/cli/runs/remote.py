"""A server as the place where a command's runs are."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import BaseModel, ValidationError

from app.auth.tokens import saved_token
from app.bodies import can_specialise
from app.errors import BadRequest, Conflict, TooMany, Unauthorized, Unavailable
from app.runs.requests import PendingDecision, RunRequest
from muster.client import Client, ServerError
from muster.exceptions import ConfigError, DSMAError
from muster.run.events import LogEvent
from muster.run.views import RunPage, RunReceipt, RunView, Status
from muster.security import Role, is_loopback

M = TypeVar("M", bound=BaseModel)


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
async def remote_gateway(url: str, token: str | None, data_dir: Path) -> AsyncIterator["RemoteGateway"]:
    """With no `token`, a server on this machine is tried with the data folder's, and any with a username alone."""
    try:
        client = Client(url, token or "")
    except ConfigError:
        raise DSMAError("--url is not an address such as http://127.0.0.1:8000.") from None
    async with client:
        with _as_gateway_errors():
            remote = RemoteGateway(client)
            if not token:
                is_here = is_loopback(client.url.host)
                await remote.sign_in(await asyncio.to_thread(saved_token, data_dir) if is_here else None)
            yield remote


@dataclass(frozen=True, slots=True)
class RemoteGateway:
    """A `Gateway`. `muster runs` also calls its client."""

    client: Client

    async def sign_in(self, kept: str | None) -> None:
        try:
            self.client.token = kept or "none"
            await self._answer(_Caller, "GET", "api/v1/auth/me")
        except Unauthorized:
            try:
                login = await self._answer(_Login, "POST", "api/v1/auth/login/username", {"username": "cli"})
                self.client.token = login.access_token
            except Unauthorized:
                raise DSMAError("The server wants a token. Pass --token, or set MUSTER_TOKEN.") from None

    async def role(self) -> Role:
        return (await self._answer(_Caller, "GET", "api/v1/auth/me")).role

    async def specialists(self) -> list[str]:
        agents = (await self._answer(_Agents, "GET", "api/agents")).agents
        return [agent.name for agent in agents if can_specialise(agent.name, agent.skills or ())]

    async def start(self, request: RunRequest) -> RunReceipt:
        with _as_gateway_errors():
            return await self.client.astart(**request.model_dump(exclude_unset=True))

    async def page(self, status: Status | None, cursor: str | None, limit: int) -> RunPage:
        with _as_gateway_errors():
            return await self.client.aruns(status=status and status.value, cursor=cursor, limit=limit)

    async def get(self, run_id: str) -> RunView:
        with _as_gateway_errors():
            return await self.client.aget(run_id)

    async def follow(self, run_id: str) -> AsyncGenerator[LogEvent]:
        try:
            with _as_gateway_errors():
                async with aclosing(self.client.afollow(run_id)) as events:
                    async for event in events:
                        yield event
        except Unavailable as error:
            raise DSMAError(f"{error} The run may go on: try `muster runs follow {run_id}`.") from None

    async def decide(self, run_id: str, entry_id: str, decision: PendingDecision) -> None:
        with _as_gateway_errors():
            await self.client.adecide(run_id, entry_id, **decision.model_dump(exclude_unset=True))

    async def upload(self, name: str, content: IO[bytes]) -> str:
        with _as_gateway_errors():
            return (await self.client.aupload((name, content))).id

    async def download(self, file_id: str) -> AsyncGenerator[bytes]:
        with _as_gateway_errors():
            yield await self.client.adownload(file_id)

    async def cancel(self, run_id: str) -> RunView:
        with _as_gateway_errors():
            return await self.client.acancel(run_id)

    async def _answer(self, model: type[M], method: str, path: str, body: Any = None) -> M:
        try:
            with _as_gateway_errors():
                return model.model_validate(await self.client.arequest(method, path, body))
        except ValidationError:
            raise DSMAError("The server's answer is not one of Muster's. Check --url.") from None


@contextmanager
def _as_gateway_errors() -> Iterator[None]:
    """Raise what the same refusal would be in this process, and name the flag that holds the URL."""
    try:
        yield
    except ServerError as error:
        detail = str(error).replace("Check its URL.", "Check --url.")
        if error.status == TooMany.status:
            raise TooMany(detail, retry_after=1) from None
        kinds = (kind for kind in (BadRequest, Unauthorized, Conflict, Unavailable) if kind.status == error.status)
        raise next(kinds, DSMAError)(detail) from None
