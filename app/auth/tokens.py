"""Issues bearer tokens and identifies their callers. A server whose config names nobody gets a first admin token."""

import asyncio
import hashlib
import hmac
import re
import secrets
import time
from base64 import urlsafe_b64decode
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cachetools import LRUCache
from jose import ExpiredSignatureError, JOSEError, jwk, jwt

from app.auth.caller import Caller, Directory, Source
from app.auth.issuer import Issuer
from app.errors import ExpiredToken, InvalidToken, Unauthorized
from app.settings import Settings
from app.store import tokens as stored
from app.store.connection import Row
from app.store.database import Database
from muster.security import Role

_ALGORITHM = "HS256"
_LASTING_SECONDS = 100 * 365 * 24 * 3600
_VERIFIED_KEPT = 1024
_CLAIMS_START = re.compile(r"\.([\w-]{32})", re.ASCII)
_OUR_STARTS = tuple(f'{{"sub":"{source}:'.encode() for source in Source)

ADMIN = Caller(Source.TOKEN, "admin", Role.ADMIN)


class TokenService:
    """Issues and checks tokens. A bearer may be configured, the outside issuer's, Muster's JWT, or the directory's."""

    def __init__(self, settings: Settings, database: Database, secret: str, directory: Directory | None) -> None:
        self._directory = directory
        self._auth = settings.auth
        self._issuer = self._auth.jwt and Issuer(self._auth.jwt)
        self._database = database
        self._secret = secret.encode()
        self._key = jwk.construct(secret, _ALGORITHM)
        self._users = {user.username: user for user in self._auth.users}
        self._verified: LRUCache[str, dict[str, Any]] = LRUCache(_VERIFIED_KEPT)
        """The claims of JWTs whose signatures have been verified. Revocation is still checked on every request."""
        # Looked up by digest, so that the time taken says nothing of how much of a token was right.
        self._configured = {
            self._digest(token.token.get_secret_value()): Caller(Source.TOKEN, token.name, token.role)
            for token in self._auth.tokens
        }

    @classmethod
    async def open(cls, settings: Settings, database: Database, directory: Directory | None = None) -> "TokenService":
        given = settings.jwt_secret and settings.jwt_secret.get_secret_value()
        return cls(settings, database, given or await database.write(stored.signing_secret), directory)

    async def identify(self, bearer: str) -> Caller:
        """Return a token's caller, with the role that the config or the database gives it now."""
        if caller := self._configured.get(digest := self._digest(bearer)):
            return caller
        if self._issuer and self._issuer.is_named_in(bearer):
            return await self._issuer.identify(bearer)
        if self._directory and not _claims_to_be_ours(bearer):
            return await self._directory.identify(bearer)
        claims = self._claims(bearer, digest)
        source, _, name = claims["sub"].partition(":")
        if source == Source.TOKEN and (row := await self._database.read(stored.find, claims.get("jti", ""))):
            return Caller(Source.TOKEN, row.name, Role(row.role))
        if source == Source.USER and name in self._users and claims.get("stamp") == self._stamp(name):
            return Caller(Source.USER, name, self._users[name].role)
        if source == Source.PASSWORDLESS and self._auth.passwordless_login:
            return Caller(Source.PASSWORDLESS, name, Role.USER)
        raise Unauthorized("This token has been revoked. Log in again, or ask for a new one.")

    def for_login(self, source: Source, name: str, seconds: int) -> str:
        return self._sign(source, name, seconds, {"stamp": self._stamp(name)} if source is Source.USER else {})

    async def make(self, name: str, role: Role) -> str:
        """Issue a token that lasts until it is revoked. Tokens with the same name identify the same caller."""
        token_id = secrets.token_hex(16)
        await self._database.write(stored.add, token_id, name, role)
        return self._sign(Source.TOKEN, name, _LASTING_SECONDS, {"jti": token_id})

    async def list_issued(self) -> Sequence[Row]:
        """Return the `name`, `role` and `created_at` of each issued token, oldest first."""
        return await self._database.read(stored.oldest_first)

    async def revoke(self, name: str) -> int:
        return await self._database.write(stored.remove, name)

    def _sign(self, source: Source, name: str, seconds: int, extra: dict[str, str]) -> str:
        return jwt.encode(
            {"sub": f"{source}:{name}", "exp": int(time.time()) + seconds, **extra}, self._key, _ALGORITHM
        )

    def _claims(self, bearer: str, digest: str) -> dict[str, Any]:
        if known := self._verified.get(digest):
            if known["exp"] < int(time.time()):  # In whole seconds, as python-jose compares them.
                raise ExpiredToken
            return known
        try:
            claims = jwt.decode(bearer, self._key, [_ALGORITHM], options={"require_sub": True, "require_exp": True})
        except ExpiredSignatureError:
            raise ExpiredToken from None
        except (JOSEError, RecursionError, TypeError, OverflowError):  # python-jose lets the last three through.
            raise InvalidToken from None
        if isinstance(claims["exp"], int):
            self._verified[digest] = claims
        return claims

    def _stamp(self, username: str) -> str:
        """Return a value that changes with the user's password, so that a change ends their earlier logins."""
        return self._digest(self._users[username].password_hash.get_secret_value())[:16]

    def _digest(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(), hashlib.sha256).hexdigest()


def _claims_to_be_ours(bearer: str) -> bool:
    """Return whether a token looks like Muster's, even if expired, re-keyed or badly pasted.

    It must not go upstream.
    """
    return any(urlsafe_b64decode(start).startswith(_OUR_STARTS) for start in _CLAIMS_START.findall(bearer))


def token_file(data_dir: Path) -> Path:
    return data_dir / "admin-token"


def saved_token(data_dir: Path) -> str | None:
    with suppress(FileNotFoundError):
        return token_file(data_dir).read_text(encoding="utf-8").strip()
    return None


async def ensure_first_token(tokens: TokenService, data_dir: Path) -> str:
    """Return the admin token in the data folder, issuing a new one if it is missing or no longer valid."""
    if token := await asyncio.to_thread(saved_token, data_dir):
        with suppress(Unauthorized):
            await tokens.identify(token)
            return token
    token = await tokens.make(ADMIN.name, ADMIN.role)
    await asyncio.to_thread(_save_token, token_file(data_dir), token)
    return token


def _save_token(file: Path, token: str) -> None:
    file.unlink(missing_ok=True)
    file.touch(mode=0o600)
    file.write_text(token + "\n", encoding="utf-8")
