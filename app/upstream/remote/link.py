"""HTTP calls to a remote server, each bounded in time and size.

This is aiohttp itself. A notice takes up to four calls for each thread, and httpx on top would treble their cost.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx
from pydantic import TypeAdapter, ValidationError
from yarl import URL

from app.errors import UpstreamError
from app.settings import Limits
from app.upstream.remote.failures import Unreachable, form_of, network_cause, refusal
from muster import sse

T = TypeVar("T")

Path = Sequence[str]
"""The steps of a URL path, each of which is quoted on its own."""

_CREDENTIAL = re.compile(r"^(?:authorization: Bearer |x-api-key: |cookie: .*access_token=)(.+)", re.M)
_IDLE_SECONDS = 4
"""These servers run on uvicorn, which closes an idle connection after 5 s, perhaps just as we send on it."""


def open_session(url: str) -> aiohttp.ClientSession:
    """For all accounts on one server. It takes the environment's proxy and certificates, as model calls do."""
    address = urlsplit(url)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=httpx.create_ssl_context()),
        # A cookie kept from one caller's request would go out on the next caller's.
        cookie_jar=aiohttp.DummyCookieJar(),
        proxy=None if proxy_bypass(address.netloc) else getproxies().get(address.scheme),
        timeout=aiohttp.ClientTimeout(),
    )


@dataclass(frozen=True, slots=True)
class Link:
    """The way to a server, for any account."""

    name: str
    url: str
    session: aiohttp.ClientSession
    limits: Limits

    @asynccontextmanager
    async def open(
        self, method: str, path: Path, headers: Mapping[str, str], **parts: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A 2xx response with its body unread. Anything else is raised."""
        url = URL("/".join([self.url, *(quote(step, safe="") for step in path)]), encoded=True)
        with self._translating():
            async with asyncio.timeout(self.limits.upstream_seconds):
                response = await self.session.request(method, url, headers=headers, allow_redirects=False, **parts)
            async with response:
                if response.status >= 300:
                    raise refusal(self.name, response.status, _masked(await self.body(response), headers))
                yield response

    async def body(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async with asyncio.timeout(self.limits.upstream_seconds):
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > self.limits.upstream_reply_bytes:
                    raise sse.FrameTooLarge
        return bytes(body)

    async def read(self, response: aiohttp.ClientResponse, shape: type[T]) -> T:
        body = await self.body(response)
        try:
            return cast(T, _adapter(cast(type, shape)).validate_json(body or b"null"))
        except ValidationError:
            raise Unreachable(self.name, f"answered {form_of(body)}") from None

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            seconds = self.limits.upstream_seconds
            raise Unreachable(self.name, f"was silent for {seconds:g} s (limits.upstream_seconds)") from None
        except aiohttp.ClientError as error:
            raise Unreachable(self.name, network_cause(error)) from None
        except sse.FrameTooLarge:
            raise UpstreamError(
                f"{self.name} sent more than {self.limits.upstream_reply_bytes} bytes in one piece. "
                "Start a new thread, or raise limits.upstream_reply_bytes."
            ) from None


def _masked(body: bytes, headers: Mapping[str, str]) -> bytes:
    """A server that refuses credentials may quote them."""
    for credential in _CREDENTIAL.findall("\n".join(map(": ".join, headers.items()))):
        body = body.replace(credential.encode(), b"***")
    return body


@cache
def _adapter(shape: type) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
