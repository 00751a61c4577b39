"""Callers who bring the token of an outside issuer (`auth.jwt`), and the cache of that issuer's public keys."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from jose import ExpiredSignatureError, JOSEError, jwk, jwt
from jose.backends.base import Key
from jose.exceptions import JWTClaimsError
from pydantic import BaseModel

from app.auth.caller import Caller, Source
from app.errors import ExpiredToken, Unauthorized, Unavailable
from app.settings.schema import Jwt
from muster.models.http import NetworkError, open_http, read_up_to
from muster.security import Role

logger = logging.getLogger("app.auth.issuer_keys")

_FETCH_SECONDS = 5
_PAUSE_SECONDS = 10
"""After a fetch that did not help, so that made-up tokens cannot have us flood the issuer."""
_OUTAGE_SECONDS = 24 * 3600
"""How long keys that cannot be fetched again are still trusted."""
_MAX_BYTES = 2**20
"""Of an outside issuer's key set."""

_MAX_SUBJECT = 255
"""Characters in the `sub` of an outside issuer's token."""
_CHECKS = {
    # python-jose passes a token that lacks a claim, unless that is required.
    "require_exp": True,
    "require_sub": True,
    # It is the hash of another token, which we are not sent.
    "verify_at_hash": False,
    "leeway": 30,
}


class _KeySet(BaseModel):
    keys: list[dict[str, Any]]


class _Known(NamedTuple):
    algorithm: str
    id: object
    key: Key


class IssuerKeys:
    def __init__(self, url: str, algorithms: Sequence[str], lifetime: float) -> None:
        self._url = url
        self._algorithms = algorithms
        self._lifetime = lifetime
        self._known: list[_Known] = []
        self._fetched_at = self._paused_until = -math.inf
        self._fetching = asyncio.Lock()

    async def matching(self, algorithm: str, key_id: object) -> list[Key]:
        """For a token's header. One that names no key may have any."""

        def found() -> list[Key]:
            return [each.key for each in self._known if each.algorithm == algorithm and key_id in (None, each.id)]

        def is_served() -> bool:
            return bool(found()) and time.monotonic() - self._fetched_at < self._lifetime

        # One whose key is at hand does not wait for another's fetch.
        if not is_served() and not (found() and self._fetching.locked()):
            async with self._fetching:
                if not is_served() and time.monotonic() >= self._paused_until:
                    fetched = await self._fetch()
                    self._paused_until = -math.inf if fetched and found() else time.monotonic() + _PAUSE_SECONDS
        if time.monotonic() - self._fetched_at > self._lifetime + _OUTAGE_SECONDS:
            raise Unavailable(
                "The keys of this token's issuer cannot be fetched. Try again, or check auth.jwt.jwks_url."
            )
        return found()

    async def _fetch(self) -> bool:
        try:
            async with (
                asyncio.timeout(_FETCH_SECONDS),
                await open_http() as http,
                http.request("GET", self._url, {}) as response,
            ):
                if response.status >= 300:
                    logger.warning("auth.jwt.jwks_url answered HTTP %d", response.status)
                    return False
                listed = _KeySet.model_validate_json(await read_up_to(response, _MAX_BYTES))
        except (NetworkError, TimeoutError, ValueError) as error:
            logger.warning("auth.jwt.jwks_url gave no key set (%s)", type(error).__name__)
            return False
        self._known = [known for key in listed.keys for known in self._usable(key)]
        self._fetched_at = time.monotonic()
        return True

    def _usable(self, key: dict[str, Any]) -> Iterator[_Known]:
        """A set may also hold keys for encrypting, and of kinds that we do not take."""
        for algorithm in self._algorithms:
            if key.get("use", "sig") == "sig" and key.get("alg", algorithm) == algorithm:
                with suppress(JOSEError, ValueError, TypeError, LookupError):
                    yield _Known(algorithm, key.get("kid"), jwk.construct(key, algorithm))


class Issuer:
    def __init__(self, settings: Jwt) -> None:
        self._settings = settings
        self._keys = IssuerKeys(str(settings.jwks_url), settings.algorithms, settings.keys_seconds)

    def is_named_in(self, bearer: str) -> bool:
        """Whether the bearer says that it is this issuer's. Nothing is checked yet."""
        try:
            return bool(jwt.get_unverified_claims(bearer).get("iss") == self._settings.issuer)
        except (JOSEError, RecursionError):
            return False

    async def identify(self, bearer: str) -> Caller:
        """Raises `Unauthorized`, or `Unavailable` where the issuer's keys cannot be had."""
        settings, header = self._settings, jwt.get_unverified_header(bearer)
        if (algorithm := header.get("alg")) not in settings.algorithms:
            raise Unauthorized(
                f"This token's algorithm is not among auth.jwt.algorithms: {', '.join(settings.algorithms)}."
            )
        keys = await self._keys.matching(algorithm, header.get("kid"))
        try:
            checks = _CHECKS | dict.fromkeys(("require_aud", "verify_aud"), settings.audience_claim == "aud")
            claims = jwt.decode(bearer, {"keys": keys}, [algorithm], checks, settings.audience, settings.issuer)
        except ExpiredSignatureError:
            raise ExpiredToken from None
        except JWTClaimsError as error:
            raise Unauthorized(f"This token is not for here and now: {str(error).rstrip('.')}.") from None
        except (JOSEError, TypeError, OverflowError):
            wanted = f"sub, {settings.audience_claim} and exp"
            raise Unauthorized(f"This token lacks its issuer's signature, or one of {wanted}.") from None
        audience = claims.get(settings.audience_claim)
        if settings.audience not in (audience if isinstance(audience, list) else [audience]):
            raise Unauthorized(f"This token is not for here: its {settings.audience_claim} is not auth.jwt.audience.")
        if not (0 < len(subject := claims["sub"]) <= _MAX_SUBJECT and subject.isprintable()):
            raise Unauthorized(f"This token's sub must be printable text of 1 to {_MAX_SUBJECT} characters.")
        return Caller(Source.JWT, subject, self._role(claims))

    def _role(self, claims: dict[str, Any]) -> Role:
        """The highest that the claim names."""
        settings = self._settings
        if not settings.role_claim:
            return settings.default_role or Role.USER
        value = _claim(claims, settings.role_claim)
        named = value.split() if isinstance(value, str) else value if isinstance(value, list) else []
        meanings = settings.roles or {role.value: role for role in Role}
        held = {role for word, role in meanings.items() if word in named or word == value}
        return next((role for role in reversed(Role) if role in held), settings.default_role or Role.READONLY)


def _claim(claims: Any, path: str) -> Any:
    """A name with dots is a claim of its own, as at Auth0, or else a path, as in Keycloak's `realm_access.roles`."""
    if not isinstance(claims, dict):
        return None
    first, dot, rest = path.partition(".")
    return claims[path] if path in claims else _claim(claims.get(first), rest) if dot else None
