"""The stored threads of a run under the strategy `leader`. Writes to them share the journal's transactions."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from app.auth.caller import Caller
from app.errors import GatewayError, public_error
from app.runs.journal import SqlJournal
from app.runs.records import RunFinalizer
from app.store import runs, spending, turns
from app.store.connection import Connection
from app.store.transactions import DatabaseUnavailable
from app.teams.frames import FrameDecoder
from app.teams.router import Router
from app.teams.store import RequestedTurn, Superseded
from app.teams.turns import ThreadTurn
from app.upstream.protocol import Thread, UnknownThread
from app.workload import Cancelled, HandedOver
from muster.run.context import Response, RunContext
from muster.run.events import TurnFailed
from muster.run.journal import RUN
from muster.run.turn import Answer, ProviderOutage, Turn, TurnSpec
from muster.teams.dispatch import Dispatch
from muster.teams.messages import ThreadMessage
from muster.teams.notices import RESUMED, Notice, Notices, Outcome, Team
from muster.teams.turns import TeamTurn, TurnResult, likely_usage
from muster.usage import Usage

T = TypeVar("T")


class RunThreads:
    """Implements `TeamThreads` for one attempt at a run."""

    def __init__(
        self, router: Router, finalizer: RunFinalizer, caller: Caller, run: RunContext, journal: SqlJournal
    ) -> None:
        self.router, self.finalizer, self.caller, self.run, self.journal = router, finalizer, caller, run, journal
        self.started = journal.state.started
        self.store = router.runner.store
        self.notices = Notices(self.store.notices_in(self.started.language), Team(self.started.thread_ids))
        self.leader = str(self.started.main_agent_name)
        self.specialists = self.started.agent_names
        self._threads: dict[str, Thread] = {}
        self._plan_order_lock = asyncio.Lock()
        """Keeps a plan's order in the queue of a specialist that has two of its tasks."""

    @property
    def origin(self) -> str:
        """The id of the run that this one retries, else its own. Messages take ids from it, so none is doubled."""
        return str(self.journal.steps[RUN].get("origin", self.run.id))

    def seed_history(self, history: Sequence[ThreadMessage]) -> None:
        """Put a conversation that was held elsewhere into the leader's thread."""
        self._post([Notice(message, [self.started.thread_ids[self.leader]]) for message in history])

    def announce(self, number: int, dispatches: Sequence[Dispatch]) -> None:
        self._post(self.notices.dispatches(f"{self.origin}-plan-{number}", self.leader, dispatches))

    async def take_turn(self, spec: TurnSpec, asked: TeamTurn) -> Response:
        handler = _ThreadTurnHandler(self, asked)
        try:
            return await self.run.take_turn(spec, handler)
        finally:
            await handler.close()

    async def requested(self, asked: TeamTurn, turn_id: str) -> RequestedTurn:
        """Return the `RequestedTurn` for a team member's turn. The team's threads are looked up only once."""
        model = self.started.model if asked.leads else self.started.specialist_model
        async with self._plan_order_lock:
            if not self._threads:
                self._threads = await self.router.runner.upstream.threads.get(
                    self.caller, self.started.thread_ids.values()
                )
            return await self.router.requested(
                self.caller, self.notices, self._threads, asked, turn_id, model, self.journal.token
            )

    def _post(self, notices: Sequence[Notice]) -> None:
        if notices:
            self.journal.write_with(partial(self.store.post, owner=self.caller.id, notices=notices))


class _RunTurn(ThreadTurn):
    """A turn on a thread that belongs to a run, and writes through the run's journal."""

    def __init__(self, threads: RunThreads, requested: RequestedTurn, turn: Turn) -> None:
        super().__init__(threads.router.runner, requested, turn)
        self._threads = threads
        self._decoder = FrameDecoder(turn)

    @property
    def handed_over(self) -> bool:
        return super().handed_over or isinstance(self._threads.journal.cancel_scope.reason, HandedOver)

    def slot(self) -> AbstractAsyncContextManager[object]:
        return self._threads.router.capacity.call_slot(self.requested.caller.id)

    def relay(self, frames: bytes) -> None:
        self._decoder.decode(frames)

    async def for_leader(self, asked: TeamTurn) -> TeamTurn:
        """Remind the leader of this run's question, if it may have been asked something else while the run waited."""
        run, requested = self._threads.started, self.requested
        if asked.message:
            return asked
        # A retry's question has its old place in the thread, perhaps with later ones after it.
        if (
            not run.retry_of
            and await self.runner.database.read(turns.last_run_on, requested.thread_id, requested.id) == run.run_id
        ):
            return asked
        return replace(asked, note="\n\n".join(filter(None, (RESUMED.format(message=run.message), asked.note))))

    async def keep(self, outcome: Outcome) -> None:
        self.write_with(partial(self.runner.store.keep, requested=self.requested, messages=outcome.messages))
        await self._threads.journal.flush()

    async def begin(self, run_id: str, metadata_frame: bytes) -> None:
        """Store the turn's input. An embedded agent need not wait for that: the journal stores writes in order."""
        if not self.runner.upstream.is_embedded:
            return await super().begin(run_id, metadata_frame)
        given: dict[str, Any] = {"messages": self._exchange.messages, "notices": self._exchange.notices}
        return self.write_with(
            partial(self.runner.store.accept, requested=self.requested, run_id=run_id, **given), may_wait=True
        )

    async def write(self, change: Callable[[Connection], T]) -> T:
        """Run `change` in the journal's next transaction, under its fencing token, and return the result."""
        outcome: list[T | GatewayError] = []

        def attempt(db: Connection) -> None:
            try:
                outcome[:] = [change(db)]
            except (Superseded, UnknownThread) as error:
                outcome[:] = [error]

        self._threads.journal.write_with(attempt)
        await self._threads.journal.flush()
        if isinstance(result := outcome[0], GatewayError):
            raise result
        return result

    def write_with(self, change: Callable[[Connection], None], *, may_wait: bool = False) -> None:
        def unless_deleted(db: Connection) -> None:
            # The thread may be deleted. The run's next turn finds that out, and the journal must still be stored.
            with suppress(Superseded, UnknownThread):
                change(db)

        (self._threads.journal.write_soon if may_wait else self._threads.journal.write_with)(unless_deleted)


class _ThreadTurnHandler:
    """The `TurnHandler` for one turn on its thread."""

    def __init__(self, threads: RunThreads, asked: TeamTurn) -> None:
        self._threads = threads
        self._asked = asked
        self._on_thread: _RunTurn | None = None
        self._turn_result: TurnResult | None = None

    def estimate(self, turn: Turn) -> Usage:
        return likely_usage(turn.run)

    async def answer(self, turn: Turn) -> Answer:
        threads = self._threads
        try:
            self._on_thread = _RunTurn(threads, await threads.requested(self._asked, turn.id), turn)
            self._turn_result = await self._on_thread.play()
        except (HandedOver, DatabaseUnavailable):
            threads.journal.cancel_scope.stop(HandedOver())
            await asyncio.Future()
        except (GatewayError, ProviderOutage):
            raise
        except Exception as error:
            raise public_error(error) from None
        assert self._turn_result
        return self._turn_result.answer()

    async def settle(self, turn: Turn) -> None:
        """Store the turn's failure, answer or pause, deliver its notices, and release its thread."""
        threads, on_thread = self._threads, self._on_thread
        caller, store, remote = threads.caller, threads.store, threads.router.runner.upstream.threads
        if isinstance(turn.state.end, TurnFailed):
            fail = partial(
                threads.finalizer.fail_turn,
                owner=caller.id,
                started=threads.started,
                turn=turn.state,
                steps=threads.journal.steps,
            )
            threads.journal.write_with(fail)
        elif on_thread and self._turn_result:
            last_frame = on_thread.last_frame(self._turn_result)
            on_thread.write_with(
                partial(
                    store.succeed,
                    requested=on_thread.requested,
                    turn_result=self._turn_result,
                    last_frame=last_frame,
                    usage=turn.usage,
                )
            )
        elif on_thread:
            on_thread.write_with(partial(store.pause, requested=on_thread.requested, steps=dict(turn.steps)))
        await threads.journal.flush()

        if self._turn_result:
            await remote.flush(caller, threads.started.thread_ids.values())
        else:  # The upstream may be what has failed.
            remote.flush_soon(caller, threads.started.thread_ids.values())
        if on_thread:
            on_thread.release()

    async def close(self) -> None:
        if not (on_thread := self._on_thread):
            return
        on_thread.release()
        threads, turn = self._threads, on_thread.turn
        was_cancelled = isinstance(threads.journal.cancel_scope.reason, Cancelled) and not turn.state.end
        if was_cancelled and turn.charges and not on_thread.runner.upstream.is_embedded:
            # A remote upstream reports its usage only now, after the run's journal has closed.
            with suppress(GatewayError):
                await on_thread.runner.database.write_on(
                    [threads.run.id], _charge, threads.run.id, threads.caller.id, turn.charges
                )


def _charge(db: Connection, run_id: str, owner: str, charges: Sequence[Usage]) -> None:
    if runs.find(db, run_id):  # A missing run was deleted along with the rest of its caller's data.
        spending.add(db, owner, charges)
