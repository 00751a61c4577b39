"""Sends a turn's frames as a response."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Message, Receive, Scope, Send

from app.settings import Limits
from app.teams.turn import Cancelled, Turn

_SLICE_BYTES = 64 * 1024

STREAM_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"description": "The turn's frames.", "content": {"text/event-stream": {"schema": {"type": "string"}}}}
}


class TurnStream(EventSourceResponse):
    def __init__(self, turn: Turn, limits: Limits, *, cancel_on_disconnect: bool = False) -> None:
        async def cancel(_disconnect: Message) -> None:
            turn.stop(Cancelled("The turn was cancelled when its client left, as that client had asked."))

        super().__init__(
            turn.feed.read(),
            headers={
                "Cache-Control": "no-cache, no-store, no-transform",
                "Content-Location": f"/api/threads/{quote(turn.order.thread_id, safe='')}/runs/{turn.order.id}",
            },
            sep="\n",
            ping=limits.heartbeat_seconds,
            ping_message_factory=lambda: ServerSentEvent(comment="heartbeat", sep="\n"),
            client_close_handler_callable=cancel if cancel_on_disconnect else None,
        )
        self._stall_seconds = limits.reader_stall_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        whole_frames = asyncio.Lock()

        async def send_in_slices(message: Message) -> None:
            # The server buffers whatever one send gives it, for as long as the reader keeps its connection.
            # sse-starlette's own `send_timeout` would not bound that, and leaves the closing send untimed.
            async with whole_frames:
                for part in _slices(message):
                    async with asyncio.timeout(self._stall_seconds):
                        await send(part)

        # Front ends that never read a specialist's body are normal, and worth no stack trace.
        with suppress(TimeoutError):
            await super().__call__(scope, receive, send_in_slices)


def _slices(message: Message) -> Iterable[Message]:
    body = message.get("body", b"")
    if len(body) <= _SLICE_BYTES:
        return (message,)
    return ({**message, "body": body[at : at + _SLICE_BYTES]} for at in range(0, len(body), _SLICE_BYTES))
