"""Sends a turn's frames as a response."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote

from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.types import Message, Receive, Scope, Send

from app.settings import Limits
from app.teams.turn import Cancelled, Turn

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
            send_timeout=limits.reader_stall_seconds,
            client_close_handler_callable=cancel if cancel_on_disconnect else None,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Front ends that never read a specialist's body are normal, and worth no stack trace.
        with suppress(SendTimeoutError):
            await super().__call__(scope, receive, send)
