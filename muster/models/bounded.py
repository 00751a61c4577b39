"""Limits how much of a response an SDK reads. An SDK would otherwise buffer a body or an event of any size."""

from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx
import httpx2


class BoundedStream(httpx2.AsyncByteStream, httpx.AsyncByteStream):
    """A response body that raises `error()` past `limit` bytes in all or, with `by_event`, in one server-sent event."""

    def __init__(self, body: Any, limit: int, error: Callable[[], Exception], *, by_event: bool = False) -> None:
        self._body = body
        self._limit = limit
        self._error = error
        self._by_event = by_event

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, last = 0, b""
        async for chunk in self._body:
            size += len(chunk)
            if self._by_event:
                joined = last + chunk
                if (end := max(joined.rfind(b"\n\n"), joined.rfind(b"\n\r\n"))) >= 0:
                    size = len(joined) - end
            if size > self._limit:
                raise self._error()
            last = chunk[-2:]
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()
