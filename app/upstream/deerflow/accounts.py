"""The accounts under which we call DeerFlow: the service account, or a caller's own."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from app.errors import LockedOut, Unauthorized, UpstreamError, WrongPassword
from app.settings import UpstreamSettings
from app.upstream.deerflow.credentials import LOCKOUT_SECONDS, Credentials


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
