"""Follows one run upstream to its end, relaying its frames, and joining it again where the stream breaks."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import orjson

from app.errors import GatewayError, UpstreamError
from app.upstream.protocol import TurnInput, TurnSink, metadata_frame
from app.upstream.remote.concurrency import retry_delays
from app.upstream.remote.failures import Unreachable, is_transient, public_text
from app.upstream.remote.link import PATH_STEP
from app.upstream.remote.server import ACTIVE, EarlyStop, Frames, RemoteServer, RemoteThreadState
from muster import sse

logger = logging.getLogger(__name__)

MAX_REPLIES_A_STREAM = 8
"""All frames of a remote upstream's run may hold this many times `limits.upstream_reply_bytes`."""
_FRAME_COST = 512
"""In bytes, beside its own, so that empty frames without end reach the limit too. A token's has about 1,000."""

_TOKENS = b"event: messages\n"
_NAME = re.compile(rb"^event: ?(\S+)", re.M)
_EVENT_ID = re.compile(rb"(?:id: ?)?([!-~]{1,200})\s")
PARTING_SECONDS = 5
"""For what is worth a try and no more: cancelling a run, billing it, or fetching the tail of one that has ended."""


class RemoteRun:
    def __init__(
        self,
        server: RemoteServer,
        turn: TurnInput,
        relay: TurnSink,
        before: RemoteThreadState,
        on_input_kept: Callable[[], Awaitable[None]] | None,
    ) -> None:
        self.id = ""
        self.status: str | None = None
        self.stop: EarlyStop | None = None
        self.cause = ""
        """Of its failure, as far as the stream told it."""
        self.end_frame = b""
        self.has_gap = False
        """Whether frames may be missing from what was relayed."""
        self._server = server
        self._turn = turn
        self._relay = relay
        self._before = before
        self._on_input_kept = on_input_kept
        self._last_event_id: str | None = None
        self._broken = False
        self._room = MAX_REPLIES_A_STREAM * server.api.connection.limits.upstream_reply_bytes
        self._queued_as = ""
        """Its id, from the headers. The first frame comes only once a worker has taken it up."""

    async def play(self, body: Mapping[str, Any]) -> None:
        """Sets `status` or `stop`."""
        async with self._leaving_nothing():
            await self._follow(self._server.start_run(self._turn.thread_id, body))
            if not self.id:
                raise Unreachable(self._server.name, "closed the stream before it had named its run")
            await self._see_out()

    async def take_over(self, run_id: str) -> None:
        """The same, for a run that an earlier attempt has started."""
        self.id, self.has_gap, self._last_event_id = run_id, True, self._server.from_the_start
        async with self._leaving_nothing():
            await self._relay.begin(run_id, metadata_frame(run_id, self._turn.thread_id))
            await self._see_out()

    @asynccontextmanager
    async def _leaving_nothing(self) -> AsyncIterator[None]:
        """However this ends, no run goes on that it could cancel and that nobody waits for."""
        try:
            yield
        finally:
            if (run_id := self.id or self._queued_as) and not (self.status or self._relay.handed_over):
                with suppress(GatewayError, TimeoutError):
                    async with asyncio.timeout(PARTING_SECONDS):
                        await self._server.cancel_run(self._turn.thread_id, run_id)

    async def _see_out(self) -> None:
        """A stream's end says little: a cancelled run's looks like a success, and a broken one's run goes on."""
        patience, heard_at = self._server.api.connection.limits.upstream_seconds, time.monotonic()
        for pause in retry_delays():
            if self.stop:
                return
            try:
                if (status := await self._ask_status()) not in ACTIVE:
                    break
                if not self.end_frame:
                    await self._rejoin()
                heard_at = time.monotonic()
            except UpstreamError as error:
                if not is_transient(error) or time.monotonic() - heard_at > patience:
                    raise
            await asyncio.sleep(pause)
        if status is None:
            raise UpstreamError(
                f"{self._server.name} has lost this turn, as it does when it is restarted. Send it again.",
                phrase="interrupted",
            )
        self.status = status
        if self._broken and not self.end_frame:
            with suppress(UpstreamError, TimeoutError):
                async with asyncio.timeout(PARTING_SECONDS):
                    await self._rejoin()

    async def _ask_status(self) -> str | None:
        """None where the server has lost the run."""
        server, run = self._server, (self._turn.thread_id, self.id)
        status = await server.run_status(*run)
        if status == "running" and not self.end_frame and await server.has_lost(*run):
            status = await server.run_status(*run)  # It may only have ended meanwhile.
            return None if status == "running" else status
        return status

    async def _rejoin(self) -> None:
        await self._follow(self._server.join_run(self._turn.thread_id, self.id, self._last_event_id))

    async def _follow(self, stream: Frames) -> None:
        self._broken = opened = False
        try:
            async with stream as (location, batches):
                opened, self._queued_as = True, location.partition("/runs/")[2]
                async for batch in batches:
                    await self._pass_on(batch)
                    if self.stop:
                        return
                    self._count(batch)
        except Unreachable as error:
            self._broken = self.has_gap = True
            if not (opened and self.id):
                raise
            logger.warning("The stream of run %r broke, and is joined again: %r", self.id, str(error))

    async def _pass_on(self, batch: list[bytes]) -> None:
        for frame in reversed(batch):
            if (at := frame.rfind(b"\nid:")) >= 0 and self._note_place(frame[at + 1 :]):
                break
        passing: list[bytes] = []
        for frame in batch:
            if frame.startswith(_TOKENS) or await self._take_in(frame):
                passing.append(frame)
            if self.stop:
                break
        if passing and self.id:
            self._relay.relay(b"\n\n".join([*passing, b""]))

    def _count(self, batch: list[bytes]) -> None:
        self._room -= sum(map(len, batch)) + len(batch) * _FRAME_COST
        if self._room < 0:
            raise UpstreamError(
                f"{self._server.name} streamed more in this turn than {MAX_REPLIES_A_STREAM} times "
                "limits.upstream_reply_bytes. Ask for less, start a new thread, or raise that."
            )

    async def _take_in(self, frame: bytes) -> bool:
        """Note what a frame says of the run. True where it goes to the reader now."""
        name = match[1].decode(errors="replace") if (match := _NAME.search(frame)) else ""
        match name:
            case "messages":
                return True
            case "values":
                if self._on_input_kept:
                    kept, self._on_input_kept = self._on_input_kept, None
                    await kept()
                if self._server.may_overrun(self._turn) and isinstance(values := _data(frame), dict):
                    written = self._server.written(self._before, RemoteThreadState(values=values))
                    self.stop = self._server.stop_in(self._turn, written)
                return self._turn.sends_values
            case "metadata" if not self.id:
                if not PATH_STEP.fullmatch(run_id := str(_field(frame, "run_id") or "")):
                    raise UpstreamError(f"{self._server.name} has given this run no id that fits into a URL.")
                self.id = run_id
                await self._relay.begin(self.id, frame + b"\n\n")
            case "gap":
                self.has_gap = True
                self._note_place(str(_field(frame, "latest_available_event_id")).encode())
                return True
            case "end":
                self.end_frame = frame + b"\n\n"
            case _:
                self.cause = self.cause or public_text(self._server.failure_in(name, _data(frame)))
        return False

    def _note_place(self, event_id: bytes) -> bool:
        if match := _EVENT_ID.match(event_id + b"\n"):
            self._last_event_id = match[1].decode()
        return match is not None


def _data(frame: bytes) -> Any:
    with suppress(ValueError):
        return orjson.loads(event.data) if (event := sse.parse(frame)) else None
    return None


def _field(frame: bytes, name: str) -> Any:
    return data.get(name) if isinstance(data := _data(frame), dict) else None
