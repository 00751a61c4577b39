"""Runs this process's turns: queues each, plays it in a task of its own, and keeps it alive in the database."""

import asyncio
import logging
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from functools import partial

from app.capacity import Capacity
from app.chores import every
from app.errors import GatewayError, ShuttingDown, TooMany, presentable
from app.observing import activity, ids, metrics
from app.settings import Limits
from app.store import turns
from app.store.database import Database
from app.store.transactions import DatabaseAway
from app.teams.ledger import Ledger
from app.teams.turn import Cancelled, Ending, HandedOver, Order, Sink, Turn
from app.upstream.protocol import Threads
from app.workload import Interrupted, Workload
from muster import telemetry

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
"""How often we look at a turn of another process, which has no way to wake us."""
_CANCELLED = "The turn was cancelled on request."


class Runner:
    def __init__(
        self,
        limits: Limits,
        database: Database,
        capacity: Capacity,
        workload: Workload,
        ledger: Ledger,
        threads: Threads,
    ) -> None:
        self._limits = limits
        self._database = database
        self._capacity = capacity
        self._workload = workload
        self._ledger = ledger
        self._threads = threads
        self._turns: dict[str, Turn] = {}

    async def start(self, order: Order) -> Turn:
        """The turn, once it has a stream. A refusal is raised after the leader has been told of it."""
        try:
            await self._capacity.admit(order.caller.id)
        except (TooMany, ShuttingDown) as refusal:
            metrics.turns.labels(order.part, "refused").inc()
            if order.report:
                await self.refuse(order, refusal)
            raise
        turn = self.launch(order)
        await turn.streaming()
        return turn

    def launch(self, order: Order, sink: Sink | None = None) -> Turn:
        """A turn that has been admitted, or whose run has."""
        turn = self._turns[order.id] = Turn(order, self._limits, sink)
        # A run hands its turns over instead.
        self._workload.spawn(self._run(turn), None if order.hold else partial(_interrupt, turn))
        return turn

    async def refuse(self, order: Order, reason: GatewayError) -> None:
        """Tell the leader that this turn is not taken."""
        await self._database.write(self._ledger.refuse, order, reason)
        self._threads.flush_soon(order.caller, [order.thread_id, *order.audience])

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
        if self._workload.draining:
            raise ShuttingDown
        await self._database.check_ready()
        await self._database.read(turns.is_in_flight, "")  # The queue itself.

    def running(self) -> AbstractAsyncContextManager[None]:
        return every(self._limits.renewal_seconds, self._keep_up)

    async def _run(self, turn: Turn) -> None:
        order = turn.order
        ids.add(turn=order.id)
        with telemetry.turn_span(
            order.agent, {"gen_ai.conversation.id": order.thread_id, "muster.turn.id": order.id}
        ) as span:
            async with AsyncExitStack() as slot:
                result = await self._store(turn, await turn.play(partial(self._take_place, order, slot)))
            if isinstance(result, GatewayError):
                telemetry.note_failure(span, result.phrase)
        if isinstance(result, Ending):
            await self._threads.flush(order.caller, [order.thread_id, *order.audience])
        elif not turn.handed_over:
            # The upstream may be what has failed, and the reader should not wait for it again.
            self._threads.flush_soon(order.caller, [order.thread_id, *order.audience])
        del self._turns[order.id]
        if not order.hold:
            self._capacity.release(order.caller.id)
        turn.finish(result)
        _tell_of(turn, result)

    async def _store(self, turn: Turn, result: Ending | GatewayError) -> Ending | GatewayError:
        """What the reader is to be told. An answer that could not be stored is a failure."""
        if isinstance(result, Ending):
            try:
                await self._database.write(self._ledger.succeed, turn, result)
            except Exception as error:
                return await self._store(turn, presentable(error))
            return result
        if turn.handed_over:
            with suppress(DatabaseAway):
                await self._database.write(self._ledger.charge, turn)
            return result
        try:
            await self._database.write(self._ledger.fail, turn, result)
        except Exception:
            logger.exception("Turn %s stays open until the database is back", turn.order.id)
        return result

    async def _take_place(self, order: Order, slot: AsyncExitStack) -> None:
        blocker = await self._database.write(self._ledger.enqueue, order)
        while blocker:
            await self.wait_for(blocker)
            blocker = await self._database.write(self._ledger.advance, order)
        if order.hold:
            # After the thread, so that no turn holds a slot while it waits for one that needs it.
            await slot.enter_async_context(self._capacity.call_slot(order.caller.id))

    async def _keep_up(self) -> None:
        """Show that our turns are attended, and fail those whose process has died."""
        lost_after = self._limits.lost_after_seconds
        if self._turns:
            for turn_id in await self._database.write(turns.renew, list(self._turns)):
                await self.cancel(turn_id)
        lost = await self._database.read(turns.unattended, lost_after)
        if self._database.has_held_for(lost_after) and any(row.id not in self._turns for row in lost):
            for row in await self._database.write(self._ledger.fail_unattended, lost_after, set(self._turns)):
                self._threads.abandon(row.owner, row.thread_id)


def _interrupt(turn: Turn) -> None:
    turn.stop(Interrupted("The server shut down before this turn ended. Send it again."))


def _tell_of(turn: Turn, result: Ending | GatewayError) -> None:
    outcomes = {Ending: "succeeded", Cancelled: "cancelled", HandedOver: "handed_over"}
    order, outcome = turn.order, outcomes.get(type(result), "failed")
    said = result.text if isinstance(result, Ending) else result
    activity.turn_ended(order.id, order.agent, order.part, outcome, turn.watch, turn.bills, order.message, said)
