"""What a caller does with one thread directly: read it, write to it, run a plain turn on it, delete it."""

from collections.abc import Sequence
from contextlib import suppress

from app.agents.registry import UnknownAgent
from app.auth.caller import Caller
from app.capacity import Capacity
from app.errors import Conflict, NotFound, UpstreamError
from app.store import inbox, threads, turns
from app.store.connection import Connection, Row
from app.store.turns import TurnRole, TurnStatus
from app.teams.single import SingleTurn
from app.teams.store import RequestedTurn
from app.teams.turns import TurnRunner
from app.upstream.protocol import Thread, TurnInput
from muster.teams.messages import ThreadMessage
from muster.teams.notices import Notice


class ThreadAccess:
    def __init__(self, runner: TurnRunner, capacity: Capacity) -> None:
        self._runner = runner
        self._capacity = capacity
        self._upstream = runner.upstream
        self._database = runner.database

    async def get(self, caller: Caller, thread_id: str) -> Thread:
        return (await self._upstream.threads.get(caller, [thread_id]))[thread_id]

    async def busy(self, caller: Caller) -> set[str]:
        """The caller's threads that have a turn in flight."""
        return await self._database.read(turns.busy_threads, caller.id)

    async def read(self, caller: Caller, thread_id: str) -> tuple[Thread, list[ThreadMessage]]:
        return await self.get(caller, thread_id), await self._upstream.threads.read(caller, thread_id)

    async def append(
        self, caller: Caller, thread_id: str, messages: Sequence[ThreadMessage]
    ) -> tuple[Thread, list[ThreadMessage]]:
        """The thread with `messages` added. They travel as notices do, so during a turn they enter after its own."""
        thread, stored = await self.read(caller, thread_id)
        await self._database.write_on(
            [thread_id], self._runner.store.post, caller.id, [Notice(message, [thread_id]) for message in messages]
        )
        with suppress(UpstreamError):  # They will arrive now, and an error would have the client send them again.
            thread, stored = await self.read(caller, thread_id)
        by_id: dict[str, ThreadMessage] = {}
        for message in (*stored, *messages):
            by_id.setdefault(message["id"], message)
        return thread, list(by_id.values())

    async def delete(self, caller: Caller, thread_id: str) -> None:
        """Its turns are cancelled first, so that a leader who waits for one is told."""
        await self.get(caller, thread_id)
        in_flight = await self._database.read(turns.in_flight, [thread_id])
        for step in (self._runner.cancel, self._runner.wait_for):
            for row in reversed(in_flight):
                await step(row.id)
        await self._upstream.threads.delete(caller, thread_id)
        await self._database.write_on([thread_id], _forget, thread_id)
        await self._runner.files.purge()

    async def start_turn(self, caller: Caller, given: TurnInput, *, reject_if_busy: bool) -> SingleTurn:
        """A plain turn: no team, no notices, no last frame."""
        thread = await self.get(caller, given.thread_id)
        if not await self._upstream.catalog.agents(caller, [given.agent]):
            raise UnknownAgent(given.agent)
        if reject_if_busy and given.thread_id in await self.busy(caller):
            raise Conflict("This thread has a turn in flight. Wait for it, or let yours queue.", phrase="thread busy")
        requested = RequestedTurn(caller, given, given.agent, TurnRole.PLAIN, conversation_id=thread.conversation_id)
        return await SingleTurn.start(self._runner, self._capacity, requested)

    async def find_turn(self, caller: Caller, thread_id: str, run_id: str) -> Row:
        await self.get(caller, thread_id)
        if row := await self._database.read(turns.find, caller.id, thread_id, run_id):
            return row
        raise NotFound(
            f"This thread has no run {run_id!r}. Use the run_id of a metadata frame.", phrase="run not found"
        )

    async def cancel_turn(self, caller: Caller, thread_id: str, run_id: str, *, wait: bool) -> None:
        row = await self.find_turn(caller, thread_id, run_id)
        if row.state in (TurnStatus.SUCCEEDED, TurnStatus.FAILED):
            raise Conflict(
                f"Run {run_id!r} has already {row.state}, and cannot be cancelled.", phrase="not cancellable"
            )
        if row.state == TurnStatus.PAUSED:
            detail = f"This turn waits for its provider or for a person. Cancel its whole run, {row.run_id}."
            raise Conflict(detail, phrase="not cancellable")
        await self._runner.cancel(row.id)
        if wait:
            await self._runner.wait_for(row.id)


def _forget(db: Connection, thread_id: str) -> None:
    inbox.forget(db, thread_id)
    turns.forget(db, thread_id)
    threads.forget_briefing(db, thread_id)
