"""Trades a username, with or without a password, for a token.

Hashing or checking a password takes tens of milliseconds and 64 MB, on purpose.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from cachetools import TTLCache
from pwdlib import PasswordHash

from app.auth.caller import Directory, Login, Source
from app.auth.tokens import TokenService
from app.errors import LockedOut, Unauthorized, WrongPassword
from app.settings import Settings

_hashes = PasswordHash.recommended()

LOCKOUT_SECONDS = 300
_NAMES_PER_ADDRESS = 4
"""An address may fail this many times as often as one name from it may."""


def hash_password(password: str) -> str:
    return _hashes.hash(password)


def password_matches(password: str, password_hash: str | None) -> bool:
    """With no hash it takes as long to say no, so that a login does not tell which users exist."""
    if password_hash is None:
        hash_password(password)
        return False
    return _hashes.verify(password, password_hash)


class LoginService:
    """A configured user's password never goes to the directory."""

    def __init__(self, settings: Settings, tokens: TokenService, directory: Directory | None) -> None:
        self._auth = settings.auth
        self._allowed_failures = settings.limits.failed_logins
        self._tokens = tokens
        self._directory = directory
        self._hashes = {user.username: user.password_hash.get_secret_value() for user in self._auth.users}
        self._failures: TTLCache[tuple[str, str | None], int] = TTLCache(maxsize=10_000, ttl=LOCKOUT_SECONDS)
        # One at a time: this bounds the hashes' memory, and parallel guesses cannot outrun the count.
        self._hashing, self._relaying = asyncio.Lock(), asyncio.Lock()

    async def log_in(self, username: str, password: str | None, address: str) -> Login:
        if not (password or self._auth.passwordless_login):
            raise Unauthorized("Send a password. A username alone is accepted only under auth.passwordless_login.")
        directory = self._directory
        if directory and (username not in self._hashes if password else directory.takes_username_alone):
            async with self._relaying:
                with self._counting(username, address):
                    return await directory.log_in(username, password)
        if password:
            async with self._hashing:
                with self._counting(username, address):
                    if not await asyncio.to_thread(password_matches, password, self._hashes.get(username)):
                        raise WrongPassword
        seconds = round(self._auth.login_days * 24 * 3600)
        return Login(
            self._tokens.for_login(Source.USER if password else Source.PASSWORDLESS, username, seconds), seconds
        )

    @contextmanager
    def _counting(self, username: str, address: str) -> Iterator[None]:
        allowed = {
            (address, username): self._allowed_failures,
            (address, None): self._allowed_failures * _NAMES_PER_ADDRESS,
        }
        if any(self._failures.get(key, 0) >= limit for key, limit in allowed.items()):
            raise LockedOut(LOCKOUT_SECONDS)
        try:
            yield
        except WrongPassword:
            for key in allowed:
                self._failures[key] = self._failures.get(key, 0) + 1
            raise
        self._failures.pop((address, username), None)
