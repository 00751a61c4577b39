"""Sends frames as a response."""

import asyncio
import math
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from urllib.parse import quote

from sse_starlette import EventSourceResponse
from starlette.types import Message, Receive, Scope, Send

from app.settings import Limits
from app.teams.turn import Cancelled, Turn
from muster.deadline import deadline_in

HEARTBEAT = b": heartbeat\n\n"
_SLICE_BYTES = 64 * 1024


class FrameStream(EventSourceResponse):
    """The server buffers whatever one send gives it, for as long as the reader keeps its connection.

    So frames go out in slices. Heartbeats must come among the `batches`, where they cannot land between two of those.
    """

    def __init__(
        self,
        batches: AsyncGenerator[bytes],
        limits: Limits,
        on_close: Callable[[Message], Awaitable[None]] | None = None,
    ) -> None:
        self._batches = batches
        self._limits = limits
        super().__init__(
            self._slices(),
            headers={"Cache-Control": "no-cache, no-store, no-transform"},
            ping=0,
            client_close_handler_callable=on_close,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Front ends that never read a specialist's body are normal, and worth no stack trace.
        with suppress(TimeoutError):
            # Not sse-starlette's `send_timeout`, which leaves the closing send untimed.
            async with aclosing(self._batches), deadline_in(math.inf) as self._stall:
                await super().__call__(scope, receive, send)

    async def _slices(self) -> AsyncGenerator[bytes]:
        async for frames in self._batches:
            for start in range(0, len(frames), _SLICE_BYTES):
                self._stall.set(self._limits.reader_stall_seconds)
                yield frames[start : start + _SLICE_BYTES]
            self._stall.set(math.inf)
        self._stall.set(self._limits.reader_stall_seconds)


class TurnStream(FrameStream):
    def __init__(self, turn: Turn, limits: Limits, *, cancel_on_disconnect: bool = False) -> None:
        self._turn = turn
        super().__init__(turn.feed.read(), limits, self._cancel if cancel_on_disconnect else None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        order, prefix = self._turn.order, quote(scope.get("root_path", ""))
        self.headers["Content-Location"] = f"{prefix}/api/threads/{quote(order.thread_id, safe='')}/runs/{order.id}"
        self._beat_later()
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._next_beat.cancel()

    def _beat_later(self) -> None:
        def beat() -> None:
            self._turn.feed.send(HEARTBEAT)
            self._beat_later()

        self._next_beat = asyncio.get_running_loop().call_later(self._limits.heartbeat_seconds, beat)

    async def _cancel(self, _disconnect: Message) -> None:
        self._turn.stop(Cancelled("The turn was cancelled when its client left, as that client had asked."))
