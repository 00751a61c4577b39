"""The HTTP client that outgoing calls share. It is aiohttp itself: httpx on top would add a third to a call's cost."""

import asyncio
import os
import ssl
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from cachetools import LRUCache
from yarl import URL

from muster.exceptions import ConfigError

NetworkError = aiohttp.ClientError

_CONNECT_SECONDS = 10


class UnsupportedProxy(ConfigError, NetworkError):
    pass


class Content(Protocol):
    async def readany(self) -> bytes:
        """Wait for data, and return all that has arrived. Return empty bytes at the end."""


class HttpResponse(Protocol):
    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]: ...

    @property
    def content(self) -> Content: ...


class Transport(Protocol):
    """Sends HTTP requests. The demo's scripted model is one too."""

    def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> AbstractAsyncContextManager[HttpResponse]:
        """Send a request, following no redirect and setting no deadline. Raises `NetworkError`."""


class Http:
    """A `Transport` for one event loop."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._routes: LRUCache[str, tuple[URL, str | None]] = LRUCache(256)

    async def __aenter__(self) -> "Http":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        if url not in self._routes:
            self._routes[url] = URL(url), proxy_for(url)
        address, proxy = self._routes[url]
        return self._session.request(method, address, headers=headers, data=body, proxy=proxy, allow_redirects=False)


async def read_chunk(response: HttpResponse) -> bytes:
    """Wait for data, and return all that has arrived. A broken connection raises only after its data has been read."""
    content = response.content
    # aiohttp would raise at once, and drop what it holds. That may be the end of a whole answer.
    if type(content) is aiohttp.StreamReader and (error := content.exception()):
        content.set_exception(None)  # type: ignore[arg-type]
        held = content.read_nowait()
        content.set_exception(error)
        if held:
            return held
    return await content.readany()


async def read_up_to(response: HttpResponse, limit: int) -> bytes:
    """Read the body, stopping once more than `limit` bytes have arrived."""
    body = bytearray()
    while len(body) <= limit and (chunk := await read_chunk(response)):
        body += chunk
    return bytes(body)


async def open_http() -> Http:
    """Open an HTTP client, to be used in an `async with`."""
    return Http(await open_session(idle_seconds=30, connect_seconds=_CONNECT_SECONDS))


async def open_session(
    idle_seconds: float, connect_seconds: float | None = None, proxy: str | None = None
) -> aiohttp.ClientSession:
    certificates = await asyncio.to_thread(_certificates)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=idle_seconds, ssl=certificates),
        # A cookie kept from one caller's request would go out on the next caller's.
        cookie_jar=aiohttp.DummyCookieJar(),
        proxy=proxy,
        timeout=aiohttp.ClientTimeout(connect=connect_seconds),
    )


def proxy_for(url: str) -> str | None:
    """Return the environment's proxy for `url`, if any.

    aiohttp would look it up for each request, in a thread, and read `.netrc` too.
    """
    address, proxies = URL(url), getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or _is_exempt(address, proxies.get("no")):
        return None
    if "://" in proxy and not proxy.lower().startswith(("http://", "https://")):
        raise UnsupportedProxy(
            "Only an HTTP proxy can be used. Set HTTPS_PROXY and HTTP_PROXY to one, or set NO_PROXY."
        )
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(address: URL, no_proxy: str | None) -> bool:
    """Return whether `NO_PROXY` covers an address.

    urllib misses a `*` among other entries, an entry with a scheme, and an IPv6 address without brackets.
    """
    entries = {entry.strip().lower() for entry in (no_proxy or "").split(",")}
    host = f"{address.host_subcomponent}:{address.port}"
    forms = {"*", address.host, f"{address.scheme}://{address.host_subcomponent}", f"{address.scheme}://{host}"}
    return bool(entries & forms or proxy_bypass(host))


def _certificates() -> ssl.SSLContext:
    """Return a TLS context with certifi's certificates, or those that `SSL_CERT_FILE` or `SSL_CERT_DIR` names."""
    if not (file := os.environ.get("SSL_CERT_FILE")) and (folder := os.environ.get("SSL_CERT_DIR")):
        return ssl.create_default_context(capath=folder)
    return ssl.create_default_context(cafile=file or certifi.where())
