"""Who is asking, and the interface to an upstream that has accounts of its own."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

from app.errors import RoleTooLow
from muster.security import Role


class Source(StrEnum):
    TOKEN = "token"
    USER = "user"
    PASSWORDLESS = "passwordless"
    DEERFLOW = "deerflow"
    JWT = "jwt"
    MCP = "mcp"


@dataclass(frozen=True, slots=True)
class Caller:
    source: Source
    name: str
    role: Role
    upstream_token: str | None = field(default=None, repr=False)
    """Of a caller who has an account upstream. Any other goes there through the service account."""

    @classmethod
    def of(cls, caller_id: str, upstream_token: str | None = None) -> "Caller":
        """The caller of that `id`, for work that is done on its behalf."""
        source, _, name = caller_id.partition(":")
        return cls(Source(source), name, Role.USER, upstream_token)

    @property
    def id(self) -> str:
        """What owns threads and agents. It holds the source, so that equal names never meet."""
        return f"{self.source}:{self.name}"

    def require(self, role: Role) -> None:
        if not self.role.includes(role):
            raise RoleTooLow(self.role, role)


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
