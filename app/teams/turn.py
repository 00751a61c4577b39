"""One turn, from its place in the queue to its last frame. It belongs to the server, not to any connection."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from app.auth.caller import Caller
from app.errors import Conflict, GatewayError, UpstreamError, presentable
from app.settings import Limits
from app.store.inbox import Notice
from app.store.runs import Hold
from app.store.turns import Part
from app.teams.feed import Feed, error_frame
from app.teams.notices import Report
from app.upstream import frames
from app.upstream.messages import ThreadMessage
from app.workload import Interrupted, Stopper
from muster import sse
from muster.models.usage import Usage
from muster.runtime.stopwatch import Stopwatch


class Cancelled(Conflict):
    phrase = "cancelled"


class HandedOver(Interrupted):
    """Stops a run's turn in this process alone. It stays open, for the run's next attempt to go on with."""

    def __init__(self) -> None:
        super().__init__("Another process goes on with this turn.")


class Sink(Protocol):
    """Where a turn's frames go."""

    def send(self, frames: bytes) -> None: ...

    def close(self, last_frames: bytes) -> None: ...


def new_turn_id() -> str:
    return str(uuid.uuid4())


@dataclass(frozen=True, slots=True)
class Ending:
    """What a turn that went well leaves behind. All of it is stored before any of it is sent."""

    messages: Sequence[ThreadMessage]
    closing_frames: bytes
    notices: Sequence[Notice] = ()
    last_frame: dict[str, Any] | None = None
    text: str = ""


@dataclass(frozen=True, slots=True)
class Order:
    """A turn that has been asked for."""

    id: str
    caller: Caller
    thread_id: str
    agent: str
    part: Part
    play: Callable[["Turn"], Awaitable[Ending]]
    """What the turn does once it holds its thread."""
    message: str
    waits_for: Sequence[str] = ()
    """Threads whose turns now in flight must end first."""
    report: Report | None = None
    audience: Sequence[str] = ()
    """The other threads that its notices may go to."""
    hold: Hold | None = None
    """Of the run that it is part of."""


class Turn:
    """A turn in flight in this process: its reader's view of it, and the means to stop it."""

    def __init__(self, order: Order, limits: Limits, sink: Sink | None = None) -> None:
        """With a `sink`, nothing goes into the `feed`."""
        self.order = order
        self.feed = Feed(limits.reader_buffer_bytes)
        self.sink = sink or self.feed
        self.bills: list[Usage] = []
        """One for each model call that the caller has not been charged for yet."""
        self.charged = Usage()
        self.watch = Stopwatch()
        self.result: Ending | GatewayError | None = None
        self.ended = asyncio.Event()
        self._limits = limits
        self._decided = asyncio.Event()
        self._refusal: GatewayError | None = None
        self._stopper = Stopper()

    @property
    def usage(self) -> Usage:
        return sum(self.bills, self.charged)

    @property
    def handed_over(self) -> bool:
        return isinstance(self._stopper.reason, HandedOver)

    async def streaming(self) -> None:
        """Returns once the turn has a stream, and raises where it is refused before that."""
        try:
            async with asyncio.timeout(self._limits.stream_after_seconds):
                await self._decided.wait()
        except TimeoutError:
            # Proxies and clients give up on an answer that has no headers yet.
            self.open_stream(frames.metadata(self.order.id, self.order.thread_id))
        if self._refusal:
            raise self._refusal

    def open_stream(self, metadata_frame: bytes) -> None:
        """Only the first call counts: a response has one `metadata` frame."""
        if not self._decided.is_set():
            self.sink.send(metadata_frame)
            self._decided.set()

    def stop(self, reason: GatewayError) -> None:
        """Fail the turn with `reason`, unless it has its answer already and is only storing it."""
        self._stopper.stop(reason)

    async def play(self, take_place: Callable[[], Awaitable[None]]) -> Ending | GatewayError:
        try:
            async with self._stopper.stoppable():
                await take_place()
                self.watch.start()
                limit = asyncio.get_running_loop().call_later(self._limits.turn_seconds, self._time_out)
                try:
                    return await self.order.play(self)
                finally:
                    limit.cancel()
        except Exception as error:
            return self._stopper.reason or presentable(error)

    def finish(self, result: Ending | GatewayError) -> None:
        self.result = result
        has_stream = self._decided.is_set()
        # First, so that whatever fails below, nobody is left waiting.
        self._decided.set()
        self.ended.set()
        if isinstance(result, GatewayError) and not has_stream:
            self._refusal = result
            return
        try:
            self.sink.close(_last_frames(result))
        except Exception as error:
            self.sink.close(error_frame(presentable(error)))

    def _time_out(self) -> None:
        ran = f"The turn ran for its whole limit of {self._limits.turn_seconds:g} s."
        self.stop(UpstreamError(f"{ran} Ask for less, or raise limits.turn_seconds.", phrase="timeout"))


def _last_frames(result: Ending | GatewayError) -> bytes:
    if isinstance(result, GatewayError):
        return error_frame(result)
    return result.closing_frames + (sse.encode(None, result.last_frame) if result.last_frame else b"")
