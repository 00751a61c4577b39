"""Who is asking, and the interface to an upstream that has accounts of its own."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

from app.errors import RoleTooLow
from muster.security import Role


class Source(StrEnum):
    """How a caller was authenticated."""

    TOKEN = "token"
    USER = "user"
    PASSWORDLESS = "passwordless"
    DEERFLOW = "deerflow"
    JWT = "jwt"
    MCP = "mcp"


@dataclass(frozen=True, slots=True)
class Caller:
    """The authenticated owner of threads, agents, sessions and runs."""

    source: Source
    name: str
    role: Role
    upstream_token: str | None = field(default=None, repr=False)
    """The token of a caller who has an account on the upstream. Other callers use the service account."""

    @classmethod
    def of(cls, caller_id: str, upstream_token: str | None = None) -> "Caller":
        """Return the caller with that `id`, in the role `user`, for work that is done on its behalf."""
        source, _, name = caller_id.partition(":")
        return cls(Source(source), name, Role.USER, upstream_token)

    @property
    def id(self) -> str:
        """The id that owns the caller's data. It includes the source, so equal names from two sources stay apart."""
        return f"{self.source}:{self.name}"

    def require(self, role: Role) -> None:
        if not self.role.includes(role):
            raise RoleTooLow(self.role, role)


class Login(NamedTuple):
    token: str
    seconds: int


class Directory(Protocol):
    """The accounts of an upstream that callers can log in with."""

    @property
    def takes_username_alone(self) -> bool: ...

    async def log_in(self, username: str, password: str | None) -> Login:
        """Log in, and return the upstream's own token. Raises `WrongPassword`."""

    async def identify(self, bearer: str) -> Caller:
        """Return the caller that an upstream's token belongs to. Raises `Unauthorized`."""
