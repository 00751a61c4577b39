"""Trades a username, with or without a password, for a token."""

import asyncio
from typing import NamedTuple

from cachetools import TTLCache

from app.auth import passwords
from app.auth.caller import Source
from app.auth.tokens import Tokens
from app.errors import TooMany, Unauthorized
from app.settings import Settings

LOCKOUT_SECONDS = 300
_NAMES_PER_ADDRESS = 4
"""An address may fail this many times as often as one name from it may."""


class Login(NamedTuple):
    token: str
    seconds: int


class Logins:
    def __init__(self, settings: Settings, tokens: Tokens) -> None:
        self._auth = settings.auth
        self._allowed_failures = settings.limits.failed_logins
        self._tokens = tokens
        self._hashes = {user.username: user.password_hash.get_secret_value() for user in self._auth.users}
        self._failures: TTLCache[tuple[str, str | None], int] = TTLCache(maxsize=10_000, ttl=LOCKOUT_SECONDS)
        # One at a time: this bounds the hashes' memory, and parallel guesses cannot outrun the count.
        self._checking = asyncio.Lock()

    async def log_in(self, username: str, password: str | None, address: str) -> Login:
        if password:
            await self._check(username, password, address)
        elif not self._auth.passwordless_login:
            raise Unauthorized("Send a password. A username alone is accepted only under auth.passwordless_login.")
        seconds = round(self._auth.login_days * 24 * 3600)
        return Login(
            self._tokens.for_login(Source.USER if password else Source.PASSWORDLESS, username, seconds), seconds
        )

    async def _check(self, username: str, password: str, address: str) -> None:
        allowed = {
            (address, username): self._allowed_failures,
            (address, None): self._allowed_failures * _NAMES_PER_ADDRESS,
        }
        async with self._checking:
            if any(self._failures.get(key, 0) >= limit for key, limit in allowed.items()):
                raise TooMany(
                    f"Too many logins have failed. Wait {LOCKOUT_SECONDS // 60} minutes.",
                    retry_after=LOCKOUT_SECONDS,
                    phrase="too many failed logins",
                )
            if await asyncio.to_thread(passwords.matches, password, self._hashes.get(username)):
                self._failures.pop((address, username), None)
                return
            for key in allowed:
                self._failures[key] = self._failures.get(key, 0) + 1
        raise Unauthorized("The username or the password is wrong.")
