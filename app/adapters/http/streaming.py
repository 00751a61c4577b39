"""Sends frames as a response through sse-starlette, and follows a run for the protocols that stream one."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from urllib.parse import quote

from sse_starlette.sse import AppStatus, EventSourceResponse
from starlette.types import Message, Receive, Scope, Send

from app.adapters.http.routing import public_path
from app.auth.caller import Caller
from app.errors import GatewayError
from app.monitoring import log_context
from app.runs.records import http_status
from app.runs.service import RunService
from app.settings import Limits
from app.teams.single import SingleTurn
from app.workload import Cancelled
from muster.concurrency import deadline_in
from muster.run import events
from muster.run.state import plan_id
from muster.run.views import Pending, RunView
from muster.validation import as_json

_Handler = Callable[[Message], Awaitable[None]]

HEARTBEAT = b": heartbeat\n\n"
_SLICE_BYTES = 64 * 1024
_HEADERS = {"Cache-Control": "no-cache, no-store, no-transform"}

# sse-starlette would cut every stream on SIGTERM. Ours continue through the grace period, and send a last frame.
AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
# At the debug level it logs each frame, which would include users' and models' text.
logging.getLogger("sse_starlette").setLevel(logging.INFO)

PLAN_OPENINGS = ("{", "[", "<", "`")
"""A leader's text that starts with one of these may be a plan, so it is held back until it proves to be the answer."""


class FrameStream(EventSourceResponse):
    """An SSE response that sends frames which are already encoded.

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
        # Some front ends never read a specialist's response. That is normal, and needs no stack trace.
        with suppress(TimeoutError):
            async with deadline_in(math.inf) as self._stall:
                await super().__call__(scope, receive, send)

    async def _send_with_timeout(self, send: Send, message: Message) -> None:
        """Send under one reused deadline. The base class's timer for each frame takes a tenth of a stream's CPU."""
        self._stall.set(self._stall_seconds)
        await send(message)
        self._stall.set(math.inf)


async def _sliced(batches: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    async with aclosing(batches):
        async for frames in batches:
            for at in range(0, len(frames), _SLICE_BYTES):
                yield frames[at : at + _SLICE_BYTES]


class TurnStream(FrameStream):
    """Streams the frames of a single turn, with heartbeats."""

    def __init__(self, turn: SingleTurn, limits: Limits, *, cancel_on_disconnect: bool = False) -> None:
        super().__init__(turn.frame_buffer.read(), limits, self._cancel if cancel_on_disconnect else None)
        self._turn = turn
        self._heartbeat_seconds = limits.heartbeat_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        requested, prefix = self._turn.requested, public_path(scope)
        log_context.add(turn=requested.id)
        self.headers["Content-Location"] = (
            f"{prefix}/api/threads/{quote(requested.thread_id, safe='')}/runs/{requested.id}"
        )
        self._schedule_heartbeat()
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._next_heartbeat.cancel()
            del self._turn  # sse-starlette leaves this response in a reference cycle, which would keep the turn alive.

    async def _cancel(self, _disconnect: Message) -> None:
        self._turn.stop(Cancelled("The turn was cancelled when its client left, as that client had asked."))

    def _schedule_heartbeat(self) -> None:
        def beat() -> None:
            self._turn.frame_buffer.send(HEARTBEAT)
            self._schedule_heartbeat()

        self._next_heartbeat = asyncio.get_running_loop().call_later(self._heartbeat_seconds, beat)


class RunFailed(GatewayError):
    """A run ended without an answer. The HTTP status depends on why."""

    def __init__(self, run: RunView) -> None:
        super().__init__(f"Run {run.run_id} gave no answer: {run.detail}", phrase=run.error)
        self.status = http_status(run)


@dataclass
class RunFollower:
    """Follows a run's events on behalf of one request."""

    runs: RunService
    caller: Caller
    run_id: str
    answered: Collection[str] = ()
    """The ids of the pending entries that this request decided. The client has already seen the events before that."""
    outcome: RunView | None = field(default=None, init=False)
    """The run, once it has ended or waits for its client."""

    async def batches(
        self, skipped: Collection[str] = (), *, until_waiting: bool = True
    ) -> AsyncGenerator[tuple[list[events.LogEvent], list[events.LogEvent]]]:
        """Yield batches of events from the run's start, each split into those the client has seen and the new ones."""
        is_past = bool(self.answered)
        async with aclosing(
            self.runs.events(self.caller, self.run_id, skipped, until_waiting=until_waiting)
        ) as batches:
            async for batch in batches:
                starts = (at for at, event in enumerate(batch) if self._is_resume_point(event))
                at = next(starts, len(batch)) if is_past else 0
                is_past = is_past and at == len(batch)
                if batch and isinstance(batch[-1], events.RunFinished):
                    self.outcome = batch[-1]
                yield batch[:at], batch[at:]
        self.outcome = self.outcome or await self.runs.get(self.caller, self.run_id)

    @asynccontextmanager
    async def cancel_on_disconnect(self) -> AsyncIterator[None]:
        """On exit, cancel the run unless it has an `outcome`, since its client cannot reconnect to it."""
        try:
            yield
        finally:
            if not self.outcome:
                with suppress(GatewayError):
                    await self.runs.cancel(self.caller, self.run_id)

    def _is_resume_point(self, event: events.LogEvent) -> bool:
        if isinstance(event, events.PlanDecided):
            return plan_id(event.round) in self.answered
        return isinstance(event, events.RunFinished) or (
            isinstance(event, events.InputReceived) and event.id in self.answered
        )


class CancelOnDisconnectStream(FrameStream):
    """A stream that cancels its run if the client disconnects."""

    def __init__(self, follower: RunFollower, frames: AsyncGenerator[bytes]) -> None:
        self._follower = follower
        super().__init__(frames, follower.runs.limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._follower.cancel_on_disconnect():
            await super().__call__(scope, receive, send)


def pending_as_question(entry: Pending) -> str:
    """Phrase a pending entry as a question for a person."""
    if entry.kind == "question":
        return "\n".join([str(entry.question), *(f"- {option}" for option in entry.options)]).strip()
    if entry.kind == "plan":
        return "\n".join(["Run this plan?", *(f"- {task.agent}: {task.task}" for task in entry.dispatches)])
    call = f"{entry.tool} with {as_json(entry.arguments).decode()}"
    return f"May {entry.agent} call {call}?" if entry.kind == "tool" else f"{entry.agent} needs the result of {call}."
