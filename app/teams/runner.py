"""Runs this process's turns: admits them, queues them, keeps them alive in the database, and stops them."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from app.capacity import Capacity
from app.errors import GatewayError, ShuttingDown, Unavailable, presentable
from app.settings import Limits
from app.store import turns
from app.store.database import Database
from app.teams.ledger import Ledger
from app.teams.turn import Cancelled, Ending, Order, Turn
from app.upstream.protocol import Threads

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
"""How often we look at a turn of another process, which has no way to wake us."""
_RENEWALS_PER_LOSS = 4
_CANCELLED = "The turn was cancelled on request."


class Runner:
    def __init__(
        self, limits: Limits, database: Database, capacity: Capacity, ledger: Ledger, threads: Threads
    ) -> None:
        self._limits = limits
        self._database = database
        self._capacity = capacity
        self._ledger = ledger
        self._threads = threads
        self._turns: dict[str, Turn] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._grace: asyncio.TimerHandle | None = None

    async def start(self, order: Order) -> Turn:
        """The turn, once it has a stream. A refusal is raised after the leader has been told of it."""
        if refusal := ShuttingDown() if self._grace else self._capacity.refusal(order.caller.id):
            if order.report:
                await self._database.write(self._ledger.refuse, order, refusal)
                self._threads.flush_soon(order.caller, order.audience)
            raise refusal
        turn = self._turns[order.id] = Turn(order, self._limits)
        self._capacity.take(order.caller.id)
        task = asyncio.create_task(self._run(turn))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        await turn.streaming()
        return turn

    async def cancel(self, turn_id: str) -> None:
        """Stop a turn, in whichever process it runs."""
        if turn := self._turns.get(turn_id):
            turn.stop(Cancelled(_CANCELLED))
        else:
            await self._database.write(turns.request_cancel, turn_id)

    async def wait_for(self, turn_id: str) -> None:
        """Returns once that turn has ended."""
        if turn := self._turns.get(turn_id):
            await turn.ended.wait()
            return
        while await self._database.read(turns.is_in_flight, turn_id):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def check_ready(self) -> None:
        """Raises `Unavailable` unless a turn could be taken now."""
        if self._grace:
            raise ShuttingDown
        await self._database.write(turns.renew, [])

    def drain(self) -> None:
        """Take no more turns, and fail those that outlast the grace period."""
        if self._grace is None:
            self._grace = asyncio.get_running_loop().call_later(self._limits.shutdown_grace_seconds, self.stop_all)

    def stop_all(self) -> None:
        for turn in self._turns.values():
            turn.stop(Unavailable("The server shut down before this turn ended. Send it again.", phrase="interrupted"))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving this drains the turns in flight."""
        upkeep = asyncio.create_task(self._keep_up())
        try:
            yield
        finally:
            self.drain()
            if self._tasks:
                await asyncio.wait(self._tasks)
            upkeep.cancel()
            await asyncio.wait([upkeep])

    async def _run(self, turn: Turn) -> None:
        order = turn.order
        result = await self._store(turn, await turn.play(partial(self._take_thread, order)))
        if isinstance(result, Ending):
            await self._threads.flush(order.caller, [order.thread_id, *order.audience])
        else:
            # The upstream may be what has failed, and the reader should not wait for it again.
            self._threads.flush_soon(order.caller, [order.thread_id, *order.audience])
        del self._turns[order.id]
        self._capacity.release(order.caller.id)
        turn.finish(result)

    async def _store(self, turn: Turn, result: Ending | GatewayError) -> Ending | GatewayError:
        """What the reader is to be told. An answer that could not be stored is a failure."""
        if isinstance(result, Ending):
            try:
                await self._database.write(self._ledger.succeed, turn.order, result, turn.usage)
            except Exception as error:
                return await self._store(turn, presentable(error))
            return result
        logger.warning("Turn %s of %r failed: %r", turn.order.id, turn.order.agent, str(result))
        try:
            await self._database.write(self._ledger.fail, turn.order, result, turn.usage)
        except Exception:
            logger.exception("Turn %s stays open until the database is back", turn.order.id)
        return result

    async def _take_thread(self, order: Order) -> None:
        blocker = await self._database.write(self._ledger.enqueue, order)
        while blocker:
            await self.wait_for(blocker)
            blocker = await self._database.write(self._ledger.advance, order)

    async def _keep_up(self) -> None:
        """Show that our turns are attended, and fail those whose process has died."""
        lost_after = self._limits.lost_after_seconds
        while True:
            try:
                if self._turns:
                    for turn_id in await self._database.write(turns.renew, list(self._turns)):
                        await self.cancel(turn_id)
                if any(row.id not in self._turns for row in await self._database.read(turns.unattended, lost_after)):
                    await self._database.write(self._ledger.fail_unattended, lost_after, set(self._turns))
            except Exception as error:
                presentable(error)  # That logs it, unless the database has. The next round tries again.
            await asyncio.sleep(lost_after / _RENEWALS_PER_LOSS)
