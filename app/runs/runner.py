"""Attends this process's runs: starts their attempts, keeps them alive, takes over lost ones, and hands them on."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import Any

from sqlalchemy import Connection, Row

from app.auth.caller import Caller
from app.capacity import Capacity
from app.chores import every
from app.errors import GatewayError, ShuttingDown, presentable
from app.observing import activity
from app.runs import log
from app.runs.attempt import Attempt, Player, Steps
from app.runs.audience import Audience
from app.runs.executors import Durable, Executor, Leg, Tasks
from app.runs.journal import Scribe, why_lost
from app.runs.story import Story
from app.runs.views import Conclusion, RunView
from app.settings import Limits
from app.store import runs, turns
from app.store.database import Database
from app.store.runs import Hold, Status
from app.store.sealing import Sealer
from app.teams.turn import HandedOver
from muster.exceptions import ConfigError

logger = logging.getLogger(__name__)

_SWEEP_SECONDS = 30
_FLUSH_SECONDS = 1
_MOST_INTERRUPTIONS = 25
"""A run that brings its process down must not do so for ever."""


class Runner:
    def __init__(
        self, limits: Limits, database: Database, capacity: Capacity, sealer: Sealer, player: Player, *, durable: bool
    ) -> None:
        self.audience = Audience(database)
        self.executor: Executor = Durable(self._play, database.address) if durable else Tasks(self._play)
        self._limits = limits
        self._database = database
        self._capacity = capacity
        self._sealer = sealer
        self._player = player
        self._scribe = Scribe(database, self.audience)
        self._starting: dict[asyncio.Task[None], str] = {}
        self._attempts: dict[str, Attempt] = {}
        self._playing: dict[str, asyncio.Event] = {}
        """For each run from before its claim to after its attempt: what says that this is over."""
        self._grace: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def admission(self, caller: Caller) -> AsyncIterator[None]:
        """Holds a slot for a run that is about to be started, or raises why there is none."""
        over_cap = await self._capacity.spending_refusal(caller.id)
        if refusal := ShuttingDown() if self._grace else over_cap or self._capacity.refusal(caller.id):
            raise refusal
        with self._capacity.slot(caller.id):
            yield

    def start(self, owner: str, leg: Leg) -> None:
        """For a leg that is stored. Should this fail, it is taken over like any that has lost its process."""
        self._in_background(owner, leg, self.executor.start)

    async def flush(self, run_id: str) -> None:
        """Store the text that an attempt of this process holds back, unless the database is away."""
        if attempt := self._attempts.get(run_id):
            with suppress(GatewayError, TimeoutError):
                await asyncio.wait_for(attempt.journal.flush(), _FLUSH_SECONDS)

    def stop(self, run_id: str) -> None:
        """For a run that is stored as cancelled. Another process finds that out at its next write or renewal."""
        if attempt := self._attempts.get(run_id):
            attempt.halt(why_lost(None))

    def drain(self, seconds: float | None = None) -> None:
        """Take no more runs. Hand each over once its turns in flight have ended, or after the grace period."""
        if self._grace and seconds is None:
            return
        if self._grace:
            self._grace.cancel()
        delay = self._limits.shutdown_grace_seconds if seconds is None else seconds
        self._grace = asyncio.get_running_loop().call_later(delay, self._hand_all_over)
        for attempt in self._attempts.values():
            attempt.drain()
        self._close_if_drained()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving this drains the runs."""
        async with (
            every(0, self._scribe.store),
            every(self._limits.renewal_seconds, self._keep_up),
            every(_SWEEP_SECONDS, self._sweep),
        ):
            try:
                yield
            finally:
                self.drain()
                await self._drained()
        await self.executor.close()

    async def _drained(self) -> None:
        if self._starting:
            for late in (await asyncio.wait(self._starting, timeout=self._limits.shutdown_grace_seconds))[1]:
                late.cancel()
        while self._playing:
            await next(iter(self._playing.values())).wait()

    def _in_background(self, owner: str, leg: Leg, begin: Callable[[Leg], Awaitable[None]]) -> None:
        async def guarded() -> None:
            try:
                await begin(leg)
            except Exception as error:
                logger.error("Run %s has not started yet: %s", leg.run_id, " ".join(str(error).split()))
            finally:
                self._capacity.release(owner)
                del self._starting[task]

        self._capacity.take(owner)
        # In a context of its own, as DBOS reads from that whether it is called inside a workflow.
        task = asyncio.create_task(guarded(), context=Context())
        self._starting[task] = leg.run_id

    async def _play(self, leg: Leg, steps: Steps) -> bool:
        while earlier := self._playing.get(leg.run_id):
            if attempt := self._attempts.get(leg.run_id):
                attempt.halt(HandedOver())
            await earlier.wait()
        if self._grace:
            return False
        self._playing[leg.run_id] = asyncio.Event()
        try:
            with self._database.patiently():
                claimed = await self._database.write(_claim, leg)
                return await self._attempt(*claimed, steps) if claimed else True
        except Exception as error:
            presentable(error)  # For the log.
            return False
        finally:
            self._playing.pop(leg.run_id).set()
            self._close_if_drained()

    async def _attempt(self, row: Row[Any], story: Story, steps: Steps) -> bool:
        attempt = self._attempts[row.id] = Attempt(Caller.of(row.owner), row, story, self._scribe, steps)
        self.audience.told_of.add(row.id)
        self.audience.tell(row.id)  # Of what was stored before, and has not been polled yet.
        try:
            attempt.caller = Caller.of(row.owner, row.upstream_token and self._sealer.unseal(row.upstream_token))
        except ConfigError:
            attempt.halt(GatewayError("The run's login was stored under another encryption key. Start it again."))
        if self._grace:
            attempt.drain()
        try:
            with self._capacity.slot(row.owner):
                done = await attempt.play(self._player)
        finally:
            del self._attempts[row.id]
            self.audience.told_of.discard(row.id)
        if not done:
            await self._database.write(runs.release, attempt.hold)
        return done

    def _hand_all_over(self) -> None:
        self._database.lose_patience()
        for attempt in self._attempts.values():
            attempt.halt(HandedOver())

    def _close_if_drained(self) -> None:
        if self._grace and not self._playing:
            self.audience.close()

    async def _keep_up(self) -> None:
        """Show that our runs are attended, stop those that are ours no more, and take up those that are nobody's."""
        holds = [attempt.hold for attempt in self._attempts.values()]
        if ours := {*self._playing, *self._starting.values()}:
            for hold, reason in await self._database.write(_renew, ours, holds):
                if (attempt := self._attempts.get(hold.run_id)) and attempt.hold == hold:
                    attempt.halt(reason)
        lost_after = self._limits.lost_after_seconds
        if self._grace or not self._database.has_held_for(lost_after):
            return
        durable = self.executor.durable
        if any(durable or not row.durable for row in await self._database.read(runs.unattended, lost_after)):
            adopted, failed = await self._database.write(_adopt, lost_after, durable)
            for run in failed:
                activity.run_ended(run.run_id, run.strategy, run.status)
            for row in adopted:
                logger.info("Taking over run %s", row.id)
                self._in_background(row.owner, Leg(row.id, row.leg), self.executor.resume)

    async def _sweep(self) -> None:
        async def under_way() -> list[Leg]:
            return [Leg(row.id, row.leg) for row in await self._database.read(runs.running)]

        await self.executor.sweep(under_way)


def _claim(db: Connection, leg: Leg) -> tuple[Row[Any], Story] | None:
    if not (row := runs.claim(db, *leg)):
        return None
    if row.attempt > 1:
        turns.pass_to(db, Hold(row.id, row.attempt))
    return row, log.story_of(db, row.id)


def _renew(db: Connection, run_ids: Collection[str], holds: Collection[Hold]) -> list[tuple[Hold, GatewayError]]:
    """Returns the holds that are lost, each with the reason."""
    present = runs.renew(db, run_ids)
    lost = ((hold, runs.find(db, hold.run_id)) for hold in holds if present.get(hold.run_id) != hold.attempt_no)
    # One that still has its attempt has just been ended, or set waiting, by that.
    return [(hold, why_lost(row)) for hold, row in lost if not row or row.attempt != hold.attempt_no]


def _adopt(db: Connection, lost_after: float, can_resume: bool) -> tuple[list[Row[Any]], list[RunView]]:
    """The unattended runs that can go on, renewed so that no other process resumes them too. The rest are failed."""
    adopted, failed = [], []
    for row in runs.unattended(db, lost_after):
        # A leg that goes well takes two attempt numbers: one for itself, and one for the decision after it.
        if row.durable and row.attempt - 2 * row.leg < _MOST_INTERRUPTIONS:
            adopted += [row] if can_resume else []
        else:
            detail = "The run was interrupted too often." if row.durable else "The command that ran it has stopped."
            failed += [log.conclude(db, row, Conclusion(status=Status.FAILED, error=HandedOver.phrase, detail=detail))]
    runs.renew(db, [row.id for row in adopted])
    return adopted, failed
