"""Sends frames as a response, through sse-starlette."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from urllib.parse import quote

from sse_starlette.sse import AppStatus, EventSourceResponse
from starlette.types import Message, Receive, Scope, Send

from app.adapters.http.prefix import public_path
from app.observing import ids
from app.settings import Limits
from app.teams.single import SingleTurn
from app.workload import Cancelled
from muster.deadline import deadline_in

_Handler = Callable[[Message], Awaitable[None]]

HEARTBEAT = b": heartbeat\n\n"
_SLICE_BYTES = 64 * 1024
_HEADERS = {"Cache-Control": "no-cache, no-store, no-transform"}

# It would cut every stream on SIGTERM. Ours go on through the grace period, and each ends in a frame of its own.
AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
# Below that level it logs each frame, and so users' and models' text.
logging.getLogger("sse_starlette").setLevel(logging.INFO)


class FrameStream(EventSourceResponse):
    """Passes framed bytes through.

    The server buffers whatever one send gives it, for as long as the reader keeps its connection, so frames go out in
    slices. The library's pings are off, as one could land between two slices: heartbeats come among the `batches`.
    """

    def __init__(self, batches: AsyncGenerator[bytes], limits: Limits, on_disconnect: _Handler | None = None) -> None:
        self._stall_seconds = limits.reader_stall_seconds
        super().__init__(
            _sliced(batches),
            headers=_HEADERS,
            ping=0,
            sep="\n",
            send_timeout=self._stall_seconds,
            client_close_handler_callable=on_disconnect,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Front ends that never read a specialist's body are normal, and worth no stack trace.
        with suppress(TimeoutError):
            async with deadline_in(math.inf) as self._stall:
                await super().__call__(scope, receive, send)

    async def _send_with_timeout(self, send: Send, message: Message) -> None:
        """The library's own opens a cancel scope and a timer for each frame, which is a tenth of a stream's CPU."""
        self._stall.set(self._stall_seconds)
        await send(message)
        self._stall.set(math.inf)


async def _sliced(batches: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    async with aclosing(batches):
        async for frames in batches:
            for at in range(0, len(frames), _SLICE_BYTES):
                yield frames[at : at + _SLICE_BYTES]


class TurnStream(FrameStream):
    def __init__(self, turn: SingleTurn, limits: Limits, *, cancel_on_disconnect: bool = False) -> None:
        super().__init__(turn.feed.read(), limits, self._cancel if cancel_on_disconnect else None)
        self._turn = turn
        self._heartbeat_seconds = limits.heartbeat_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        requested, prefix = self._turn.requested, public_path(scope)
        ids.add(turn=requested.id)
        self.headers["Content-Location"] = (
            f"{prefix}/api/threads/{quote(requested.thread_id, safe='')}/runs/{requested.id}"
        )
        self._beat_later()
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._next_beat.cancel()
            del self._turn  # sse-starlette leaves this response in a cycle, which would keep the turn's text.

    async def _cancel(self, _disconnect: Message) -> None:
        self._turn.stop(Cancelled("The turn was cancelled when its client left, as that client had asked."))

    def _beat_later(self) -> None:
        def beat() -> None:
            self._turn.feed.send(HEARTBEAT)
            self._beat_later()

        self._next_beat = asyncio.get_running_loop().call_later(self._heartbeat_seconds, beat)
