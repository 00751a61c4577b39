"""The HTTP client that outgoing calls share."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import lru_cache
from typing import Any, cast

import aiohttp
import httpx
from httpx_aiohttp import HttpxAiohttpClient

NETWORK_ERRORS = (httpx.HTTPError, aiohttp.ClientError)
"""The transport translates only some of aiohttp's errors: an answer that is not HTTP comes through as it is."""


parsed_url = lru_cache(maxsize=256)(httpx.URL)
"""Parsing a URL is a tenth of the work of a whole model call."""


def chunks_of(response: httpx.Response) -> aclosing[AsyncGenerator[bytes]]:
    return aclosing(cast(AsyncGenerator[bytes], response.aiter_bytes()))


async def read_up_to(response: httpx.Response, limit: int) -> bytes:
    """The body, or its start where it is longer than `limit`."""
    body = bytearray()
    async with chunks_of(response) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > limit:
                break
    return bytes(body)


def open_http(transport: httpx.AsyncBaseTransport | None = None) -> httpx.AsyncClient:
    """A pooled client for one event loop. It follows no redirect, and leaves deadlines to its user.

    This reads the CA certificates from disk, so call it in a thread where the loop already has other work.
    """
    limits = httpx.Limits(max_connections=None, keepalive_expiry=30)
    return _Client(transport=transport, limits=limits, timeout=httpx.Timeout(None, connect=10))


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """A cookie kept from one caller's request would go out on the next caller's."""


class _Client(HttpxAiohttpClient):
    cookies: Any = _NoCookies()
