"""How a token travels to DeerFlow, and how a password is traded for one."""

import re
from dataclasses import dataclass

from pydantic import BaseModel

from app.auth.directory import Login
from app.errors import LockedOut, WrongPassword
from app.upstream.remote.failures import Refusal, Unreachable
from app.upstream.remote.link import ServerConnection

LOCKOUT_SECONDS = 300
"""How long DeerFlow turns an address away after its fifth failed login in a row."""
ANY_TOKEN = re.compile(r"[\w.~+/=-]{1,4096}", re.ASCII)
"""What stays one value in a header and in a cookie."""

_CSRF = "muster"
"""DeerFlow only checks that cookie and header agree."""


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
