"""Follows one run upstream to its end, joining its stream again where it breaks, and reads its outcome and cost.

The outcome is read from the thread, as streamed chunks also hold retries and titles.
"""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any

import orjson
from pydantic import AliasPath, BaseModel, Field, ValidationError
from pydantic_core import to_json

from app.errors import GatewayError, UpstreamError
from app.upstream.protocol import END_FRAME, TurnInput, TurnSink, UpstreamOutcome, metadata_frame
from app.upstream.remote.client import PATH_STEP, Unreachable, is_transient, public_text, retry_delays
from app.upstream.remote.server import ACTIVE, EarlyStop, Frames, RemoteServer, RemoteThreadState
from muster import sse
from muster.messages import ORCHESTRATION
from muster.models.config import ModelConfig
from muster.models.reply import FILTERED_FINISHES, split_thinking
from muster.teams.messages import ThreadMessage, text_of
from muster.usage import Usage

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

_AT_LENGTH_LIMIT = ("length", "max_tokens")

_Count = Annotated[int, Field(ge=0, lt=2**31)]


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


def outcome_of(
    run: RemoteRun, server: RemoteServer, turn: TurnInput, before: RemoteThreadState, after: RemoteThreadState
) -> UpstreamOutcome:
    """Raises unless the agent has answered, asked, stopped on a skill or, as a leader, handed out tasks."""
    written: Sequence[ThreadMessage] = server.written(before, after)
    # The frame that showed the stop may have been lost in a gap.
    stop = run.stop or server.stop_in(turn, written)
    written, verdict = stop or (written, server.judge(written, after))
    if run.status == "interrupted" and not (stop or verdict.question):
        raise UpstreamError(f"{server.name} has stopped this turn. Send it again.", phrase="interrupted")
    if run.status not in ("success", "interrupted") and not stop:
        raise UpstreamError(f"{server.name} failed in this turn: {run.cause or 'its log has the cause'}.")

    if verdict.paused and not verdict.question:
        raise UpstreamError(f"{server.name} paused this turn at a breakpoint. Have the graph ask with interrupt().")

    last: ThreadMessage = next((message for message in reversed(written) if message["type"] == "ai"), {"content": ""})
    ending = last.get("response_metadata") or {}
    finish = str(ending.get("finish_reason") or ending.get("stop_reason")).lower()
    if finish in FILTERED_FINISHES:
        raise UpstreamError("The model's provider withheld the answer, or a part of it. Reword the message.")
    text = split_thinking(text_of(last))[0]
    calls = [*(last.get("tool_calls") or ()), *(last.get("invalid_tool_calls") or ())]
    dispatched = turn.leading and any(call.get("name") == ORCHESTRATION for call in calls)
    if not (verdict.question or verdict.stopped_on or dispatched):
        text = _answer(server, text, written, ended_on_call=bool(calls))

    whole = b"event: values\ndata: %b\n\n" % to_json(after.values) if run.has_gap and turn.sends_values else b""
    return UpstreamOutcome(
        written,
        text,
        run_id=run.id,
        closing_frames=(whole, run.end_frame or END_FRAME),
        truncated=finish in _AT_LENGTH_LIMIT,
        stopped_on=verdict.stopped_on,
        question=verdict.question,
        summarised=bool(server.missing_messages(after, server.messages(before))),
    )


def _answer(server: RemoteServer, text: str, written: Sequence[ThreadMessage], *, ended_on_call: bool) -> str:
    if ended_on_call:
        # A tool may end the run with its result. What the agent said before calling it is no answer.
        last = written[-1]
        text = text_of(last) if last["type"] == "tool" and last.get("status") != "error" else ""
    if not text.strip():
        raise UpstreamError(f"{server.name} ended this turn with an empty answer. Ask again, or try another model.")
    return text


class _Counted(BaseModel):
    input_tokens: _Count = 0
    output_tokens: _Count = 0
    cached: _Count | None = Field(None, validation_alias=AliasPath("input_token_details", "cache_read"))
    written: _Count | None = Field(None, validation_alias=AliasPath("input_token_details", "cache_creation"))


class _About(BaseModel):
    usage_estimated: bool = False
    model_name: str = Field("", max_length=256, pattern=r"^[^\x00]*$")
    """It becomes a key in the database."""


def charges_in(
    written: Sequence[ThreadMessage], model: str | None, models: Mapping[str, ModelConfig]
) -> Iterator[Usage]:
    """One for each model call. Figures that no call can have are left out, so that they do not cost the answer."""
    for message in (each for each in written if each["type"] == "ai"):
        counted, about = _Counted(), _About()
        with suppress(ValidationError):
            counted = _Counted.model_validate(message.get("usage_metadata"))
        with suppress(ValidationError):
            about = _About.model_validate(message.get("response_metadata"))
        cached = min(counted.cached or 0, counted.input_tokens)
        usage = Usage(
            counted.input_tokens,
            counted.output_tokens,
            cached,
            cache_write_tokens=min(counted.written or 0, counted.input_tokens - cached),
            estimated=about.usage_estimated,
            model=model or about.model_name,
        )
        yield config.priced(usage) if (config := models.get(usage.model)) else usage
