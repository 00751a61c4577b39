"""Logging in to DeerFlow, the accounts under which we call it, and its users as our callers."""

import asyncio
import hashlib
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from cachetools import TTLCache
from pydantic import BaseModel

from app.auth.caller import Caller, Login, Source
from app.errors import InvalidToken, LockedOut, Unauthorized, UpstreamError, WrongPassword
from app.settings import UpstreamSettings
from app.upstream.remote.client import Api, Refusal, ServerConnection, Unreachable
from muster.security import Role

LOCKOUT_SECONDS = 300
"""How long DeerFlow turns an address away after its fifth failed login in a row."""
ANY_TOKEN = re.compile(r"[\w.~+/=-]{1,4096}", re.ASCII)
"""What stays one value in a header and in a cookie."""

_CSRF = "muster"
"""DeerFlow only checks that cookie and header agree."""

_ME = ["v1", "auth", "me"]
_JWT = re.compile(r"eyJ[\w-]{1,512}\.[\w-]{1,4096}\.[\w-]{1,1024}", re.ASCII)
_TRUSTED_SECONDS = 60
_FAILURES_RELAYED = 4
"""One short of DeerFlow's lockout, which goes by address and so would strike all our callers."""


class _LoginReply(BaseModel):
    access_token: str | None = None
    expires_in: int = 7 * 24 * 3600


@dataclass(frozen=True, slots=True)
class Credentials:
    connection: ServerConnection
    as_bearer: bool
    """For the forks that take a bearer token. DeerFlow itself ignores one, and reads a cookie."""

    def headers(self, token: str | None) -> dict[str, str]:
        headers = {"cookie": f"csrf_token={_CSRF}", "x-csrf-token": _CSRF}
        if token and self.as_bearer:
            headers["authorization"] = f"Bearer {token}"
        elif token:
            headers["cookie"] += f"; access_token={token}"
        return headers

    async def log_in(self, username: str, password: str | None) -> Login:
        given = {"username": username} | ({"password": password} if password else {})
        route, body = ("username", {"json": given}) if self.as_bearer else ("local", {"data": given})
        try:
            async with await self.connection.send(
                "POST", ["v1", "auth", "login", route], self.headers(None), **body
            ) as response:
                reply = await self.connection.read(response, _LoginReply)
        except Refusal as refused:
            if refused.code == 429:
                raise LockedOut(LOCKOUT_SECONDS) from None
            if refused.code in (400, 401, 422):
                raise WrongPassword from None
            # Its words may quote the password.
            raise Refusal(self.connection.name, refused.code, "it takes no such login. Check upstream.auth") from None
        cookie = response.cookies.get("access_token")
        if ANY_TOKEN.fullmatch(token := reply.access_token or (cookie.value if cookie else "")):
            return Login(token, reply.expires_in)
        raise Unreachable(self.connection.name, "accepted the login, and sent no token that fits into a header")


class NoServiceLogin(UpstreamError):
    phrase = "upstream login failed"


@dataclass(frozen=True, slots=True)
class OwnAccount:
    credentials: Credentials
    token: str = field(repr=False)
    forget: Callable[[str], None]

    async def headers(self) -> Mapping[str, str]:
        return self.credentials.headers(self.token)

    def on_unauthorized(self, headers: Mapping[str, str]) -> None:
        self.forget(self.token)
        raise Unauthorized("This token is not valid here, or has expired. Log in again.")


class ServiceAccount:
    """Logs in when first needed, and again when its token has expired. With no username, it calls anonymously."""

    def __init__(self, credentials: Credentials, settings: UpstreamSettings) -> None:
        self.username = settings.username
        self._password = settings.password
        self._credentials = credentials
        self._token: str | None = None
        self._refused_at = -math.inf
        self._logging_in: asyncio.Task[None] | None = None

    async def headers(self) -> Mapping[str, str]:
        if self.username and not self._token:
            await self.log_in()
        return self._credentials.headers(self._token)

    def on_unauthorized(self, headers: Mapping[str, str]) -> None:
        if not self.username:
            raise NoServiceLogin(
                "DeerFlow wants a login, and Muster has no service account. "
                "Log in with your DeerFlow account, or set upstream.username and upstream.password."
            )
        if headers == self._credentials.headers(self._token):
            self._token = None

    async def log_in(self) -> None:
        """Those who ask together share one try, and its failure."""
        if not self._logging_in or self._logging_in.done():
            self._logging_in = asyncio.create_task(self._try())
        await asyncio.shield(self._logging_in)

    async def _try(self) -> None:
        # Trying a wrong password at each request would lock every caller out.
        if self.username and time.monotonic() - self._refused_at > LOCKOUT_SECONDS:
            password = self._password.get_secret_value() if self._password else None
            try:
                self._token = (await self._credentials.log_in(self.username, password)).token
                return
            except WrongPassword:
                self._refused_at = time.monotonic()
            except LockedOut:
                raise NoServiceLogin("DeerFlow takes no logins from Muster's address for now. Wait 5 min.") from None
        raise NoServiceLogin("DeerFlow refused the service account. Check upstream.username and upstream.password.")


class _User(BaseModel):
    id: str | int


class DeerFlowDirectory:
    """`log_in` takes one call at a time."""

    def __init__(self, credentials: Credentials, service: ServiceAccount, role: Role) -> None:
        self.takes_username_alone = credentials.as_bearer
        self._credentials = credentials
        self._service = service
        self._role = role
        self._users: TTLCache[bytes, str] = TTLCache(maxsize=10_000, ttl=_TRUSTED_SECONDS)
        self._failures = 0
        self._closed_until = -math.inf

    def account(self, token: str) -> OwnAccount:
        return OwnAccount(self._credentials, token, self._forget)

    async def log_in(self, username: str, password: str | None) -> Login:
        if (wait := self._closed_until - time.monotonic()) > 0:
            raise LockedOut(math.ceil(wait))
        try:
            login = await self._credentials.log_in(username, password)
        except WrongPassword:
            self._failures += 1
            if self._failures >= _FAILURES_RELAYED:
                await self._head_off_lockout()
            raise
        self._failures = 0
        return login

    async def identify(self, bearer: str) -> Caller:
        # What cannot be DeerFlow's may be a mistyped token of ours, and stays here.
        if not (ANY_TOKEN if self._credentials.as_bearer else _JWT).fullmatch(bearer):
            raise InvalidToken
        if (user := self._users.get(_digest(bearer))) is None:
            me = await Api(self._credentials.connection, self.account(bearer)).call(_User, "GET", _ME)
            if await self._lets_anyone_in():
                raise Unauthorized("DeerFlow runs without logins, so only Muster's own tokens count. Use one of those.")
            user = self._users[_digest(bearer)] = str(me.id)
        return Caller(Source.DEERFLOW, user, self._role, bearer)

    async def _head_off_lockout(self) -> None:
        """Time does not clear DeerFlow's count. A good login does, and without one we can only pause."""
        if self._service.username:
            with suppress(UpstreamError):
                await self._service.log_in()
                self._failures = 0
                return
        self._closed_until = time.monotonic() + LOCKOUT_SECONDS
        # A fifth has begun DeerFlow's own lockout, at whose end it counts from nothing.
        self._failures %= _FAILURES_RELAYED + 1

    async def _lets_anyone_in(self) -> bool:
        try:
            async with await self._credentials.connection.send("GET", _ME, {}):
                return True
        except Refusal as refused:
            if refused.code not in (401, 403):
                raise
            return False

    def _forget(self, token: str) -> None:
        self._users.pop(_digest(token), None)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
