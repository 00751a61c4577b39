"""Sends a turn's frames as a response."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import quote

from sse_starlette import EventSourceResponse
from starlette.types import Message, Receive, Scope, Send

from app.settings import Limits
from app.teams.turn import Cancelled, Turn
from muster.deadline import deadline_in

_HEARTBEAT = b": heartbeat\n\n"
_SLICE_BYTES = 64 * 1024

STREAM_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"description": "The turn's frames.", "content": {"text/event-stream": {"schema": {"type": "string"}}}}
}


class TurnStream(EventSourceResponse):
    """The server buffers whatever one send gives it, for as long as the reader keeps its connection.

    So frames go out in slices, and heartbeats go through the feed, where they cannot land between two of those.
    """

    def __init__(self, turn: Turn, limits: Limits, *, cancel_on_disconnect: bool = False) -> None:
        self._turn = turn
        self._limits = limits
        super().__init__(
            self._slices(),
            headers={"Cache-Control": "no-cache, no-store, no-transform"},
            ping=0,
            client_close_handler_callable=self._cancel if cancel_on_disconnect else None,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        order, prefix = self._turn.order, quote(scope.get("root_path", ""))
        self.headers["Content-Location"] = f"{prefix}/api/threads/{quote(order.thread_id, safe='')}/runs/{order.id}"
        self._beat_later()
        try:
            # Front ends that never read a specialist's body are normal, and worth no stack trace.
            with suppress(TimeoutError):
                # Not sse-starlette's `send_timeout`, which leaves the closing send untimed.
                async with deadline_in(math.inf) as self._stall:
                    await super().__call__(scope, receive, send)
        finally:
            self._next_beat.cancel()

    async def _slices(self) -> AsyncIterator[bytes]:
        async with aclosing(self._turn.feed.read()) as batches:
            async for frames in batches:
                for start in range(0, len(frames), _SLICE_BYTES):
                    self._stall.set(self._limits.reader_stall_seconds)
                    yield frames[start : start + _SLICE_BYTES]
                self._stall.set(math.inf)
        self._stall.set(self._limits.reader_stall_seconds)

    def _beat_later(self) -> None:
        def beat() -> None:
            self._turn.feed.send(_HEARTBEAT)
            self._beat_later()

        self._next_beat = asyncio.get_running_loop().call_later(self._limits.heartbeat_seconds, beat)

    async def _cancel(self, _disconnect: Message) -> None:
        self._turn.stop(Cancelled("The turn was cancelled when its client left, as that client had asked."))
