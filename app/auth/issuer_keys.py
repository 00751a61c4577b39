"""An issuer's public keys: cached, and fetched again when they are old or a token names a new one."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from jose import JOSEError, jwk
from jose.backends.base import Key
from pydantic import BaseModel

from app.errors import Unavailable
from muster.models.http import NetworkError, open_http, read_up_to

logger = logging.getLogger(__name__)

_FETCH_SECONDS = 5
_PAUSE_SECONDS = 10
"""After a fetch that did not help, so that made-up tokens cannot have us flood the issuer."""
_OUTAGE_SECONDS = 24 * 3600
"""How long keys that cannot be fetched again are still trusted."""
_MAX_BYTES = 2**20
"""Of an outside issuer's key set."""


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
