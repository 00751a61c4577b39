"""Plays the legs of this process's runs, keeps them alive in the database, and takes over those that are lost."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any

from sqlalchemy import Row

from app.auth.caller import Caller
from app.capacity import Capacity
from app.chores import every
from app.errors import GatewayError, presentable
from app.observing import activity
from app.runs import takeover
from app.runs.attempt import Attempt, Player
from app.runs.executors import Durable, Executor, Tasks
from app.runs.log.readers import Readers
from app.runs.log.writer import Batcher
from app.runs.steps import Leg, Steps
from app.runs.story import Story
from app.settings import Limits
from app.store import runs
from app.store.database import Database
from app.store.sealing import Sealer
from app.teams.turn import HandedOver
from app.workload import Workload
from muster.exceptions import ConfigError

logger = logging.getLogger(__name__)

_SWEEP_SECONDS = 30
_FLUSH_SECONDS = 1
_OTHER_KEY = "The run's login was stored under another encryption key. Start it again."


class Legs:
    def __init__(
        self,
        limits: Limits,
        database: Database,
        capacity: Capacity,
        workload: Workload,
        sealer: Sealer,
        player: Player,
        *,
        durable: bool,
    ) -> None:
        self.readers = Readers(database)
        self.executor: Executor = Durable(self._play, database) if durable else Tasks(self._play, workload)
        self._limits = limits
        self._database = database
        self._capacity = capacity
        self._workload = workload
        self._sealer = sealer
        self._player = player
        self._batcher = Batcher(database, self.readers)
        self._starting: dict[asyncio.Task[object], str] = {}
        self._attempts: dict[str, Attempt] = {}
        self._playing: dict[str, asyncio.Event] = {}
        """For each run from before its claim to after its attempt: what says that this is over."""

    def start(self, owner: str, leg: Leg) -> None:
        """For a leg that is stored. Should this fail, it is taken over like any that has lost its process."""
        self._in_background(owner, leg, self.executor.start)

    async def flush(self, run_id: str) -> None:
        """Store the text that an attempt of this process holds back, unless the database is away."""
        if attempt := self._attempts.get(run_id):
            with suppress(GatewayError, TimeoutError):
                await asyncio.wait_for(attempt.writer.flush(), _FLUSH_SECONDS)

    def stop(self, run_id: str, reason: GatewayError) -> None:
        """An attempt in another process finds out for itself, at its next write or renewal."""
        if attempt := self._attempts.get(run_id):
            attempt.stopper.stop(reason)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Close the workload before leaving this."""
        closing = asyncio.create_task(self._close_readers())
        try:
            async with (
                every(0, self._batcher.store),
                every(self._limits.renewal_seconds, self._keep_up),
                every(_SWEEP_SECONDS, self._sweep),
            ):
                yield
        finally:
            closing.cancel()
            await self.executor.close()

    async def _close_readers(self) -> None:
        """A server waits for its streams to end, and that of a run which has been handed over never would."""
        await self._workload.drained()
        self.readers.close()

    def _in_background(self, owner: str, leg: Leg, begin: Callable[[Leg], Coroutine[Any, Any, None]]) -> None:
        def done(task: asyncio.Task[object]) -> None:
            self._capacity.release(owner)
            del self._starting[task]
            if not task.cancelled() and (error := task.exception()):
                logger.error("Run %s has not started yet: %s", leg.run_id, " ".join(str(error).split()))

        self._capacity.take(owner)
        # In a context of its own, as DBOS reads from that whether it is called inside a workflow.
        task: asyncio.Task[object] = self._workload.spawn(begin(leg), lambda: task.cancel(), Context())
        task.add_done_callback(done)
        self._starting[task] = leg.run_id

    async def _play(self, leg: Leg, steps: Steps) -> bool:
        while earlier := self._playing.get(leg.run_id):
            self.stop(leg.run_id, HandedOver())
            await earlier.wait()
        if self._workload.draining:
            return False
        self._playing[leg.run_id] = asyncio.Event()
        try:
            with self._workload.holding(partial(self._hand_over, leg.run_id)), self._database.patiently():
                claimed = await self._database.write(takeover.claim, leg)
                return await self._attempt(*claimed, steps) if claimed else True
        except Exception as error:
            presentable(error)  # For the log.
            return False
        finally:
            self._playing.pop(leg.run_id).set()

    async def _attempt(self, row: Row[Any], story: Story, steps: Steps) -> bool:
        attempt = Attempt(Caller.of(row.owner), row, story, self._batcher, steps, self._workload)
        try:
            attempt.caller = Caller.of(row.owner, row.upstream_token and self._sealer.unseal(row.upstream_token))
        except ConfigError:
            attempt.stopper.stop(GatewayError(_OTHER_KEY))
        self._attempts[row.id] = attempt
        self._capacity.take(row.owner)
        try:
            with self.readers.written_here(row.id):
                done = await attempt.play(self._player)
        finally:
            self._capacity.release(row.owner)
            del self._attempts[row.id]
        if not done:
            await self._database.write(runs.release, attempt.hold)
        return done

    def _hand_over(self, run_id: str) -> None:
        self._database.lose_patience()
        self.stop(run_id, HandedOver())

    async def _keep_up(self) -> None:
        """Show that our runs are attended, stop those that are ours no more, and take up those that are nobody's."""
        holds = [attempt.hold for attempt in self._attempts.values()]
        if ours := self._ours():
            for hold, reason in await self._database.write(takeover.renew, ours, holds):
                if (attempt := self._attempts.get(hold.run_id)) and attempt.hold == hold:
                    attempt.stopper.stop(reason)
        lost_after = self._limits.lost_after_seconds
        if self._workload.draining or not self._database.has_held_for(lost_after):
            return
        durable = self.executor.durable
        if any(durable or not row.durable for row in await self._database.read(runs.unattended, lost_after)):
            adopted, failed = await self._database.write(takeover.adopt, lost_after, durable, self._ours())
            for run in failed:
                activity.run_ended(run.run_id, run.strategy, run.status)
            for row in adopted:
                logger.info("Taking over run %s", row.id)
                self._in_background(row.owner, Leg(row.id, row.leg), self.executor.resume)

    def _ours(self) -> set[str]:
        return {*self._playing, *self._starting.values()}

    async def _sweep(self) -> None:
        async def under_way() -> list[Leg]:
            return [Leg(row.id, row.leg) for row in await self._database.read(runs.running)]

        await self.executor.sweep(under_way)
