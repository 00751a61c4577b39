"""HTTP calls to a remote server, each bounded in time and size."""

import asyncio
import math
import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, TypeVar, cast
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from app.errors import UpstreamError
from app.settings import Limits
from app.upstream.remote.failures import Refusal, Unreachable, form_of, network_cause, refusal
from muster import sse
from muster.deadline import deadline_in
from muster.models.http import NETWORK_ERRORS

T = TypeVar("T")

_CREDENTIAL = re.compile(rb"^(?:authorization: Bearer |x-api-key: |cookie: .*access_token=)(.+)", re.M | re.I)

Path = Sequence[str]
"""The steps of a URL path, each of which is quoted on its own."""


class Account(Protocol):
    async def headers(self) -> Mapping[str, str]: ...

    def turned_away(self, headers: Mapping[str, str]) -> None:
        """These met a 401. Raises the reason, unless fresh ones are worth a try."""


@dataclass(frozen=True, slots=True)
class Link:
    """The way to a server, for any account."""

    name: str
    url: str
    http: httpx.AsyncClient
    limits: Limits

    def request(self, method: str, path: Path, headers: Mapping[str, str], **parts: Any) -> httpx.Request:
        url = "/".join([self.url, *(quote(step, safe="") for step in path)])
        return self.http.build_request(method, url, headers=headers, **parts)

    @asynccontextmanager
    async def open(self, request: httpx.Request) -> AsyncIterator[httpx.Response]:
        """A 2xx response with its body unread. Anything else is raised."""
        with self._translating():
            async with asyncio.timeout(self.limits.upstream_seconds):
                response = await self.http.send(request, stream=True)
            try:
                if not response.is_success:
                    raise refusal(self.name, response.status_code, _masked(await self.body(response), request))
                yield response
            finally:
                await response.aclose()

    async def body(self, response: httpx.Response) -> bytes:
        body = bytearray()
        async with asyncio.timeout(self.limits.upstream_seconds):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > self.limits.upstream_reply_bytes:
                    raise sse.FrameTooLarge
        return bytes(body)

    async def read(self, response: httpx.Response, shape: type[T]) -> T:
        body = await self.body(response)
        try:
            parsed: T = _adapter(cast(type, shape)).validate_json(body or b"null")
        except ValidationError:
            raise Unreachable(self.name, f"answered {form_of(body)}") from None
        return parsed

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            seconds = self.limits.upstream_seconds
            raise Unreachable(self.name, f"was silent for {seconds:g} s (limits.upstream_seconds)") from None
        except NETWORK_ERRORS as error:
            raise Unreachable(self.name, network_cause(error)) from None
        except sse.FrameTooLarge:
            raise UpstreamError(
                f"{self.name} sent more than {self.limits.upstream_reply_bytes} bytes in one piece. "
                "Start a new thread, or raise limits.upstream_reply_bytes."
            ) from None


@dataclass(frozen=True, slots=True)
class Api:
    """A server as one account sees it. Credentials go on each request, and never on the shared client."""

    link: Link
    account: Account

    async def call(self, shape: type[T], method: str, path: Path, body: object = None, **query: object) -> T:
        async with self._open(method, path, body, {}, query) as response:
            return await self.link.read(response, shape)

    async def do(self, method: str, path: Path, body: object = None, **query: object) -> None:
        """A call of which only the success matters."""
        await self.call(object, method, path, body, **query)

    async def find(self, shape: type[T], path: Path, thing: str) -> T | None:
        try:
            return await self.call(shape, "GET", path)
        except Refusal as refused:
            # A 422 here is for an id of a form that the server never gives out.
            if refused.misses(thing) or refused.code == 422:
                return None
            raise

    @asynccontextmanager
    async def stream(
        self, method: str, path: Path, body: object = None, last_event_id: str | None = None
    ) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """The frames of an SSE answer, those together that arrived together."""
        # Compression would hold frames back.
        headers = {"accept": "text/event-stream", "accept-encoding": "identity"}
        headers |= {"last-event-id": last_event_id} if last_event_id else {}
        async with self._open(method, path, body, headers, {}) as response, deadline_in(math.inf) as silence:
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                raise Unreachable(self.link.name, f"answered {form_of(await self.link.body(response))}, not in SSE")

            async def batches() -> AsyncIterator[list[bytes]]:
                reader = sse.FrameReader(self.link.limits.upstream_reply_bytes)
                silence.set(self.link.limits.upstream_seconds)
                async for chunk in response.aiter_bytes():
                    yield reader.feed(chunk)
                    silence.set(self.link.limits.upstream_seconds)

            yield batches()

    @asynccontextmanager
    async def _open(
        self, method: str, path: Path, body: object, headers: Mapping[str, str], query: Mapping[str, object]
    ) -> AsyncIterator[httpx.Response]:
        parts: dict[str, Any] = {"params": query} if query else {}
        if body is not None:
            parts["content"], headers = to_json(body), {"content-type": "application/json", **headers}
        for last_try in (False, True):
            credentials, opened = await self.account.headers(), False
            request = self.link.request(method, path, {**headers, **credentials}, **parts)
            try:
                async with self.link.open(request) as response:
                    opened = True
                    yield response
                    return
            except Refusal as refused:
                if refused.code != 401 or opened or last_try:
                    raise
            self.account.turned_away(credentials)


def _masked(body: bytes, request: httpx.Request) -> bytes:
    """A server that refuses credentials may quote them."""
    for credential in _CREDENTIAL.findall(b"\n".join(map(b": ".join, request.headers.raw))):
        body = body.replace(credential, b"***")
    return body


@cache
def _adapter(shape: type) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
