"""The seam before an upstream that has accounts of its own."""

from typing import NamedTuple, Protocol

from app.auth.caller import Caller


class Login(NamedTuple):
    token: str
    seconds: int


class Directory(Protocol):
    @property
    def takes_username_alone(self) -> bool: ...

    async def log_in(self, username: str, password: str | None) -> Login:
        """The upstream's own token. Raises `WrongPassword`."""

    async def identify(self, bearer: str) -> Caller:
        """Raises `Unauthorized`."""
