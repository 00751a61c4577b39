"""Roles, what each may ask of the coordinator, and keeping secrets out of text."""

import hmac
import ipaddress
import os
import re
from collections.abc import Mapping
from enum import StrEnum


class Role(StrEnum):
    """What a caller may do. Each role includes those before it."""

    READONLY = "readonly"
    USER = "user"
    OPERATOR = "operator"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return _RANK[self] >= _RANK[other]


_RANK = {role: rank for rank, role in enumerate(Role)}

REQUIRED_ROLE = {
    "health": Role.READONLY,
    "agents": Role.READONLY,
    "status": Role.READONLY,
    "run": Role.USER,
    "runs.list": Role.OPERATOR,
    "runs.get": Role.OPERATOR,
    "history": Role.OPERATOR,
    "sessions.stats": Role.OPERATOR,
    "sessions.cleanup": Role.OPERATOR,
    "sessions.delete": Role.OPERATOR,
    "register": Role.ADMIN,
}

_SECRET = re.compile(r"(?<=\b[Bb]earer )[\w.~+/=-]+|\b(?:sk-|ghp[-_]|pypi-)\S+")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s:@]*+:[^/\s@]++(?=@)")
_HOLDS_A_SECRET = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|AGENT_ROLE)S?$", re.I)
_SHORTEST_SECRET = 8


def masked(text: str) -> str:
    """Return `text` with `***` for each bearer token, and for whatever looks like a key."""
    return _SECRET.sub("***", text)


def without_secrets(error: str, *known: str) -> str:
    """Mask the `known` secrets in an outside error, and the environment's, URL logins and what looks like a key."""
    return masked(_LOGIN_IN_URL.sub("***", without_known_secrets(error, *known)))


def without_known_secrets(text: str, *known: str) -> str:
    """Return `text` with `***` for the `known` secrets and those of the environment.

    Short values, such as `1` or `debug`, do not count as secrets.
    """
    from_environment = (os.environ[name].strip() for name in os.environ if _HOLDS_A_SECRET.search(name))
    # The longest first, as one may hold another.
    for secret in sorted((*known, *from_environment), key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def error_text(error: BaseException) -> str:
    """Return an error's message in a form that is safe to show, also where a user's function raised it."""
    return without_secrets(str(error).encode(errors="replace").decode()) or type(error).__name__


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class TokenAuthenticator:
    """Checks bearer tokens against one token for each role, given as `{role: token}`."""

    def __init__(self, roles: Mapping[str, str]) -> None:
        if unknown := [role for role in roles if role not in _RANK]:
            # The roles are not named: if a role and its token were swapped, that would show the token.
            raise ValueError(f"unknown roles: {len(unknown)} of {len(roles)}. Use {', '.join(Role)}.")
        if empty := [role for role, token in roles.items() if not (isinstance(token, str) and token.strip())]:
            raise ValueError(f"empty token for {', '.join(empty)}. Give one, or leave the role out.")
        self.tokens = {role: roles[role].strip() for role in reversed(Role) if role in roles}

    def authenticate(self, header: str | None) -> Role | None:
        """Return the highest role whose token is in an `Authorization` header, or None."""
        scheme, _, bearer = (header or "").strip().partition(" ")
        given = bearer.strip().encode(errors="replace")
        matches = [role for role, token in self.tokens.items() if hmac.compare_digest(given, token.encode())]
        return matches[0] if matches and scheme.lower() == "bearer" else None

    @staticmethod
    def allows(role: str | None, action: str) -> bool:
        if action not in REQUIRED_ROLE:
            raise ValueError(f"unknown action {action!r}. Use one of: {', '.join(REQUIRED_ROLE)}.")
        return role in _RANK and Role(role).includes(REQUIRED_ROLE[action])
