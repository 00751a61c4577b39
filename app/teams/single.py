"""A single turn, which a client asks for and reads as LangGraph frames. It outlives the connection."""

import asyncio
import logging
import weakref
from dataclasses import replace
from functools import partial
from typing import Any

from app.capacity import Capacity
from app.errors import GatewayError, ShuttingDown, TooMany, public_error
from app.files import ConversationFiles
from app.monitoring import log_context, metrics
from app.store import files, journal, runs, spending, turns
from app.store.connection import Connection
from app.teams.frames import FrameBuffer, FrameDecoder, encode_frame, error_frame
from app.teams.store import SINGLE_TURN, RequestedTurn, TurnFailure
from app.teams.turns import ThreadTurn, TurnRunner
from app.upstream.protocol import metadata_frame
from app.workload import Cancelled, Interrupted
from muster import sse, telemetry
from muster.files.reading import FileInfo
from muster.run.budget import NO_RESERVE
from muster.run.context import RunContext
from muster.run.events import NESTED, Event, MessageAdded, TextChunk
from muster.run.journal import MemoryJournal, Step
from muster.run.turn import Turn, TurnSpec
from muster.teams.messages import text_of
from muster.teams.notices import Outcome
from muster.teams.turns import TeamTurn, TurnResult

logger = logging.getLogger(__name__)

_MAX_KEPT_FRAME_BYTES = 256 * 1024
"""How much of a remote upstream's first frames is kept. They are parsed only to recover a failed turn's text."""


class _TurnJournal(MemoryJournal):
    """Stores the steps of a single turn, so that its finished tool calls reach its thread even after a crash."""

    def __init__(self, owner: "SingleTurn") -> None:
        super().__init__(owner.on_event)
        self._owner: SingleTurn = weakref.proxy(owner)
        self._unsaved: dict[str, Step] = {}

    def put(self, scope: str, name: str, step: Step) -> None:
        super().put(scope, name, step)
        if NESTED not in scope:  # The steps inside a teammate that is a team are no part of its thread.
            self._unsaved[name] = step

    async def flush(self) -> None:
        if steps := self._unsaved:
            self._unsaved, runner = {}, self._owner.runner
            try:
                await runner.database.write_on(
                    self._owner.requested.keys, runner.store.put_steps, self._owner.requested, steps
                )
            except Exception as error:
                self._owner.stop(public_error(error))
                await asyncio.Future()


class SingleTurn(ThreadTurn):
    """A turn outside any run. It executes in a task of its own, and writes its frames to `frame_buffer`."""

    def __init__(self, runner: TurnRunner, requested: RequestedTurn) -> None:
        self._journal = _TurnJournal(self)
        message = requested.for_team[0].message if requested.for_team else text_of(requested.input.messages[-1])
        run = RunContext(requested.id, self._journal, requested.caller.id, cache=False, replaces_text=False)
        spec = TurnSpec(requested.agent, message, reserve=None if requested.input.leading else NO_RESERVE)
        super().__init__(runner, requested, Turn(run, spec, SINGLE_TURN))
        self.frame_buffer = FrameBuffer(runner.limits.reader_buffer_bytes)
        self._opened_or_ended = asyncio.Event()
        self._refusal: GatewayError | None = None
        self._first_frames = bytearray()
        self.turn.begin(requested.id)

    @classmethod
    async def start(cls, runner: TurnRunner, capacity: Capacity, requested: RequestedTurn) -> "SingleTurn":
        """Start the turn, and return it once its stream has opened. A refusal is raised after notifying the leader."""
        try:
            await capacity.admit(requested.caller.id)
        except (TooMany, ShuttingDown) as refusal:
            metrics.turns.labels(requested.role, "refused").inc()
            if requested.failure_recipients:
                notice = runner.store.failure_notice(
                    requested.id, requested.agent, requested.failure_recipients, TurnFailure.of(refusal)
                )
                await runner.database.write_on(
                    requested.failure_recipients["thread_ids"], runner.store.post, requested.caller.id, [notice]
                )
                runner.upstream.threads.flush_soon(requested.caller, requested.thread_ids)
            raise

        turn = cls(runner, requested)
        interrupt = partial(turn.stop, Interrupted("The server shut down before this turn ended. Send it again."))
        runner.workload.spawn(turn._run(capacity), interrupt)
        try:
            async with asyncio.timeout(runner.limits.stream_after_seconds):
                await turn._opened_or_ended.wait()
        except TimeoutError:
            # Proxies and clients give up on an answer that has no headers yet.
            turn._open_stream(metadata_frame(requested.id, requested.thread_id))
        if turn._refusal:
            raise turn._refusal
        return turn

    def on_event(self, event: Event) -> None:
        if isinstance(event, TextChunk | MessageAdded) and self.requested.input.sends_tokens:
            self.frame_buffer.send(encode_frame(event))

    def relay(self, frames: bytes) -> None:
        if self.turn.stopwatch.first_token is None and b"event: messages" in frames:
            self.turn.stopwatch.mark_token()
        if len(self._first_frames) < _MAX_KEPT_FRAME_BYTES:
            self._first_frames += frames[:_MAX_KEPT_FRAME_BYTES]
        self.frame_buffer.send(frames)

    async def begin(self, run_id: str, metadata_frame: bytes) -> None:
        await super().begin(run_id, metadata_frame)
        self._open_stream(metadata_frame)

    async def acquire_thread(self) -> bool:
        """Wait for the thread, and then list the conversation's files, as an earlier turn may have added the first."""
        has_waited, requested, runner = await super().acquire_thread(), self.requested, self.runner
        listed = (
            await runner.database.read(_files_on, requested.thread_id)
            if has_waited or requested.conversation_id
            else []
        )
        conversation = partial(runs.conversation_for, thread_ids=requested.thread_ids)
        self.turn.run.files = ConversationFiles(runner.files, requested.caller.id, listed, conversation, requested.keys)
        return has_waited

    def last_frame(self, turn_result: TurnResult) -> dict[str, Any] | None:
        """Return the last frame, with artifacts and warnings added only if the turn has files."""
        frame, turn = super().last_frame(turn_result), self.turn
        if frame is None or not turn.run.files.listed:
            return frame
        artifacts = [each.model_dump() for each in (*self._journal.state.artifacts.values(), *turn.presented)]
        added = {"artifacts": artifacts, "warnings": list(dict.fromkeys(turn.warnings))}
        return frame | {name: listed for name, listed in added.items() if listed}

    async def for_leader(self, asked: TeamTurn) -> TeamTurn:
        others = [each for each in self.requested.thread_ids if each != self.requested.thread_id]
        return replace(
            asked, all_reported=await self.runner.database.read(turns.all_reported, self.requested.thread_id, others)
        )

    async def keep(self, outcome: Outcome) -> None:
        await self.write(partial(self.runner.store.keep, requested=self.requested, messages=outcome.messages))

    async def _run(self, capacity: Capacity) -> None:
        requested, threads = self.requested, self.runner.upstream.threads
        log_context.add(turn=requested.id)
        with telemetry.turn_span(requested.agent, {}) as span:
            result = await self._result()
            if isinstance(result, GatewayError):
                telemetry.note_failure(span, result.phrase)
        if isinstance(result, TurnResult):
            await threads.flush(requested.caller, requested.thread_ids)
        else:
            # The upstream may be what has failed, and the reader should not wait for it again.
            threads.flush_soon(requested.caller, requested.thread_ids)
        capacity.release(requested.caller.id)
        self._finish(result)
        # Break the reference cycle, or the turn would keep its text until the next garbage collection.
        self._journal.listener = self.turn.on_accept = None
        if isinstance(result, TurnResult):
            metrics.turn_ended(requested.role, self.turn, "succeeded", result.answer().value)
        else:
            metrics.turn_ended(
                requested.role, self.turn, "cancelled" if isinstance(result, Cancelled) else "failed", result
            )

    async def _result(self) -> TurnResult | GatewayError:
        """Take the turn, store its end, and return its result or error. An answer that cannot be stored is an error."""
        database = self.runner.database
        try:
            turn_result = await self.play()
            await database.write_on(self.requested.keys, self._succeed, turn_result)
            return turn_result
        except Exception as raised:
            error = public_error(raised)

        self._journal.listener = None
        FrameDecoder(self.turn).decode(bytes(self._first_frames))
        try:
            await database.write_on(
                self.requested.keys,
                self._fail,
                TurnFailure.of(error, text=self.turn.state.text, usage=self.turn.usage, steps=self.turn.steps),
            )
        except Exception:
            logger.exception("Turn %s stays open until the database is back", self.requested.id)
        return error

    def _succeed(self, db: Connection, turn_result: TurnResult) -> None:
        if turn_result.dispatches and self.requested.for_team:
            announced = self.requested.for_team[1].dispatches(
                self.requested.id, self.requested.agent, turn_result.dispatches
            )
            turn_result = replace(turn_result, notices=announced)
        self.runner.store.succeed(db, self.requested, turn_result, self.last_frame(turn_result), self.turn.usage)
        self._close_journal(db)

    def _fail(self, db: Connection, failure: TurnFailure) -> None:
        row = turns.get(db, self.requested.id)
        if row and row.attempt == self.requested.turn_token.attempt_no and self.runner.store.fail(db, row, failure):
            self._close_journal(db)

    def _close_journal(self, db: Connection) -> None:
        spending.add(db, self.requested.caller.id, self._journal.charges)
        if self.turn.steps:
            journal.drop_steps(db, self.requested.id)

    def _open_stream(self, metadata_frame: bytes) -> None:
        """Send the `metadata` frame, unless the stream has already opened or the turn has ended."""
        if not self._opened_or_ended.is_set():
            self.frame_buffer.send(metadata_frame)
            self._opened_or_ended.set()

    def _finish(self, result: TurnResult | GatewayError) -> None:
        has_stream = self._opened_or_ended.is_set()
        # Wake the waiters first, so that a failure below leaves nobody waiting.
        self._opened_or_ended.set()
        self.release()
        if isinstance(result, GatewayError) and not has_stream:
            self._refusal = result
            return
        try:
            if isinstance(result, GatewayError):
                self.frame_buffer.close(error_frame(result))
            else:
                last_frame = self.last_frame(result)
                self.frame_buffer.close(*self.closing_frames, sse.encode(None, last_frame) if last_frame else b"")
        except Exception as error:
            self.frame_buffer.close(error_frame(public_error(error)))


def _files_on(db: Connection, thread_id: str) -> list[FileInfo]:
    conversation_id = runs.conversation_on(db, [thread_id])
    return files.of_conversation(db, conversation_id) if conversation_id else []
