"""A remote server's JSON and SSE routes, called under an account."""

import asyncio
import io
import math
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import aiohttp
from pydantic_core import to_json

from app.observing import metrics
from app.upstream.remote.failures import Refusal, Unreachable, form_of
from app.upstream.remote.link import Path, ServerConnection
from muster import sse
from muster.deadline import deadline_in
from muster.files.store import File
from muster.models.http import read_up_to



class Stream(NamedTuple):
    location: str
    """Its `Content-Location`."""
    batches: AsyncIterator[list[bytes]]
    """Its frames, those together that arrived together."""


class Account(Protocol):
    async def headers(self) -> Mapping[str, str]: ...

    def on_unauthorized(self, headers: Mapping[str, str]) -> None:
        """These met a 401. Raises the reason, unless fresh ones are worth a try."""


@dataclass(frozen=True, slots=True)
class Api:
    """A server as one account sees it. Credentials go on each request, and never on the shared client."""

    connection: ServerConnection
    account: Account

    async def call(self, shape: type[T], method: str, path: Path, body: object = None, **query: object) -> T:
        async with await self._send(method, path, body, {}, query) as response:
            return await self.connection.read(response, shape)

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

    async def upload(self, shape: type[T], path: Path, field: str, files: Sequence[File]) -> T:
        """Send files as a form."""

        def form() -> dict[str, Any]:
            data = aiohttp.FormData(quote_fields=False)
            for file in files:
                data.add_field(field, io.BytesIO(file.content), filename=file.name)
            return {"data": data}

        async with await self._logged_in("POST", path, {}, form) as response:
            return await self.connection.read(response, shape)

    async def download(self, path: Path, file_path: str, most: int) -> bytes:
        """Return the file at `file_path` below `path`. One of over `most` bytes is cut just past that."""
        async with await self._logged_in("GET", path, {}, dict, file_path) as response:
            with self.connection.translating():
                async with asyncio.timeout(self.connection.limits.upstream_seconds):
                    return await read_up_to(response, most)

    @asynccontextmanager
    async def stream(
        self, method: str, path: Path, body: object = None, last_event_id: str | None = None
    ) -> AsyncIterator[Stream]:
        # Compression would hold frames back.
        headers = {"accept": "text/event-stream", "accept-encoding": "identity"}
        headers |= {"last-event-id": last_event_id} if last_event_id else {}
        async with await self._send(method, path, body, headers, {}) as response:
            if response.content_type != "text/event-stream":
                metrics.upstream_errors.labels("garbled").inc()
                raise Unreachable(
                    self.connection.name, f"answered {form_of(await self.connection.body(response))}, not in SSE"
                )

            async def batches() -> AsyncIterator[list[bytes]]:
                reader = sse.FrameReader(self.connection.limits.upstream_reply_bytes)
                silence.set(self.connection.limits.upstream_seconds)
                async for chunk in response.content.iter_any():
                    yield reader.feed(chunk)
                    silence.set(self.connection.limits.upstream_seconds)

            with self.connection.translating():
                async with deadline_in(math.inf) as silence:
                    yield Stream(response.headers.get("content-location", ""), batches())

    async def _send(
        self, method: str, path: Path, body: object, headers: Mapping[str, str], query: Mapping[str, object]
    ) -> aiohttp.ClientResponse:
        parts: dict[str, Any] = {"params": query} if query else {}
        if body is not None:
            parts["data"], headers = to_json(body), {"content-type": "application/json", **headers}
        return await self._logged_in(method, path, headers, lambda: parts)

    async def _logged_in(
        self,
        method: str,
        path: Path,
        headers: Mapping[str, str],
        parts: Callable[[], dict[str, Any]],
        file_path: str = "",
    ) -> aiohttp.ClientResponse:
        """`parts` is called for each try, as a form can be sent only once."""
        credentials = await self.account.headers()
        try:
            return await self.connection.send(method, path, {**headers, **credentials}, file_path, **parts())
        except Refusal as refused:
            if refused.code != 401:
                raise
        self.account.on_unauthorized(credentials)
        return await self.connection.send(
            method, path, {**headers, **await self.account.headers()}, file_path, **parts()
        )
