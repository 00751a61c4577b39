"""HTTP calls to a remote server, each bounded in time and size."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast
from urllib import parse

import aiohttp
from pydantic import TypeAdapter, ValidationError
from yarl import URL

from app.errors import UpstreamError
from app.observing import metrics
from app.settings import Limits
from app.upstream.remote.failures import Unreachable, form_of, network_cause, refusal
from muster import sse
from muster.models.http import open_session, proxy_for, read_up_to
from muster.telemetry import trace_headers

T = TypeVar("T")

Path = Sequence[str]
"""The steps of a URL path."""
PATH_STEP = re.compile(r"[A-Za-z0-9_-]{1,128}")
"""Quoting would not do: these servers decode `%2F` before they route, and a proxy resolves `..` and `%2e%2e`."""

_CREDENTIAL = re.compile(r"^(?:authorization: Bearer |x-api-key: |cookie: .*access_token=)(.+)", re.M)
_EXPECTED = (404, 409)
"""Answers to what we ask in the ordinary course: whether something exists, or a thread is free."""
_IDLE_SECONDS = 4
"""These servers run on uvicorn, which closes an idle connection after 5 s, perhaps just as we send on it."""


async def session_for(url: str) -> aiohttp.ClientSession:
    """For all accounts on one server."""
    return await open_session(_IDLE_SECONDS, proxy=proxy_for(url))


@dataclass(frozen=True, slots=True)
class ServerConnection:
    """The way to a server, for any account."""

    name: str
    url: str
    session: aiohttp.ClientSession
    limits: Limits

    async def send(
        self, method: str, path: Path, headers: Mapping[str, str], file_path: str = "", /, **parts: Any
    ) -> aiohttp.ClientResponse:
        """A 2xx response with its body unread, for an `async with`. Anything else is raised.

        `file_path` is an absolute one, which follows `path` in the URL.
        """
        steps = file_path.split("/")[1:]
        if not all(map(PATH_STEP.fullmatch, path)) or any(step in ("", ".", "..") or "\\" in step for step in steps):
            raise UpstreamError(f"{self.name} has named something by an id that does not fit into a URL.")
        url = URL(
            "/".join([self.url, *path, *(parse.quote(step, safe="", errors="replace") for step in steps)]), encoded=True
        )
        sent = {**headers, **trace_headers()}
        with self.translating():
            async with asyncio.timeout(self.limits.upstream_seconds):
                response = await self.session.request(method, url, headers=sent, allow_redirects=False, **parts)
        if response.status < 300:
            return response
        if response.status not in _EXPECTED:
            metrics.upstream_errors.labels("failed" if response.status >= 500 else "refused").inc()
        async with response:
            raise refusal(self.name, response.status, _masked(await self.body(response), headers))

    async def body(self, response: aiohttp.ClientResponse) -> bytes:
        most = self.limits.upstream_reply_bytes
        with self.translating():
            # A short one has come with its headers, and needs no timer.
            async with nullcontext() if response.content.is_eof() else asyncio.timeout(self.limits.upstream_seconds):
                body = await read_up_to(response, most)
            if len(body) > most:
                raise sse.FrameTooLarge
        return body

    async def read(self, response: aiohttp.ClientResponse, shape: type[T]) -> T:
        body = await self.body(response)
        try:
            return cast(T, _adapter(cast(type, shape)).validate_json(body or b"null"))
        except ValidationError:
            metrics.upstream_errors.labels("garbled").inc()
            raise Unreachable(self.name, f"answered {form_of(body)}") from None

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            metrics.upstream_errors.labels("silent").inc()
            seconds = self.limits.upstream_seconds
            raise Unreachable(self.name, f"was silent for {seconds:g} s (limits.upstream_seconds)") from None
        except aiohttp.ClientError as error:
            metrics.upstream_errors.labels("unreachable").inc()
            raise Unreachable(self.name, network_cause(error)) from None
        except sse.FrameTooLarge:
            metrics.upstream_errors.labels("garbled").inc()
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
