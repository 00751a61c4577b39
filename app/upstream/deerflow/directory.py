"""DeerFlow's users as our callers."""

import hashlib
import math
import re
import time
from contextlib import suppress

from cachetools import TTLCache
from pydantic import BaseModel

from app.auth.caller import Caller, Source
from app.auth.directory import Login
from app.errors import InvalidToken, LockedOut, Unauthorized, UpstreamError, WrongPassword
from app.upstream.deerflow.accounts import OwnAccount, ServiceAccount
from app.upstream.deerflow.credentials import ANY_TOKEN, LOCKOUT_SECONDS, Credentials
from app.upstream.remote.api import Api
from app.upstream.remote.failures import Refusal
from muster.security import Role

_ME = ["v1", "auth", "me"]
_JWT = re.compile(r"eyJ[\w-]{1,512}\.[\w-]{1,4096}\.[\w-]{1,1024}", re.ASCII)
_TRUSTED_SECONDS = 60
_FAILURES_RELAYED = 4
"""One short of DeerFlow's lockout, which goes by address and so would strike all our callers."""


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
