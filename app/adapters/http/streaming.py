"""Sends frames as a response."""

import asyncio
import math
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from urllib.parse import quote

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from app.adapters.http.prefix import address
from app.observing import ids
from app.settings import Limits
from app.teams.turn import Cancelled, Turn
from muster.deadline import Deadline, deadline_in

HEARTBEAT = b": heartbeat\n\n"
_SLICE_BYTES = 64 * 1024
_HEADERS = {"Cache-Control": "no-cache, no-store, no-transform", "X-Accel-Buffering": "no"}


class FrameStream(Response):
    """The server buffers whatever one send gives it, for as long as the reader keeps its connection.

    So frames go out in slices. Heartbeats must come among the `batches`, where they cannot land between two of those.
    This is not sse-starlette's response, which enters a cancel scope for each token and starts four tasks.
    """

    media_type = "text/event-stream"
    background = None

    def __init__(self, batches: AsyncGenerator[bytes], limits: Limits) -> None:
        self.status_code = 200
        self.init_headers(_HEADERS)
        self._batches = batches
        self._limits = limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Front ends that never read a specialist's body are normal, and worth no stack trace.
        with suppress(TimeoutError):
            async with aclosing(self._batches), deadline_in(math.inf) as stall:
                watching = asyncio.create_task(self._watch(receive, stall))
                try:
                    await self._send_all(send, stall)
                finally:
                    watching.cancel()

    def left(self) -> None:
        """The client has gone before the end."""

    async def _send_all(self, send: Send, stall: Deadline) -> None:
        patience = self._limits.reader_stall_seconds
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        async for frames in self._batches:
            for at in range(0, len(frames), _SLICE_BYTES):
                stall.set(patience)
                await send({"type": "http.response.body", "body": frames[at : at + _SLICE_BYTES], "more_body": True})
            stall.set(math.inf)
        stall.set(patience)
        await send({"type": "http.response.body"})

    async def _watch(self, receive: Receive, stall: Deadline) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self.left()
        stall.expire()


class TurnStream(FrameStream):
    def __init__(self, turn: Turn, limits: Limits, *, cancel_on_disconnect: bool = False) -> None:
        super().__init__(turn.feed.read(), limits)
        self._turn = turn
        self._cancel_on_disconnect = cancel_on_disconnect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        order, prefix = self._turn.order, address(scope)
        ids.add(turn=order.id)
        self.headers["Content-Location"] = f"{prefix}/api/threads/{quote(order.thread_id, safe='')}/runs/{order.id}"
        self._beat_later()
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._next_beat.cancel()

    def left(self) -> None:
        if self._cancel_on_disconnect:
            self._turn.stop(Cancelled("The turn was cancelled when its client left, as that client had asked."))

    def _beat_later(self) -> None:
        def beat() -> None:
            self._turn.feed.send(HEARTBEAT)
            self._beat_later()

        self._next_beat = asyncio.get_running_loop().call_later(self._limits.heartbeat_seconds, beat)
