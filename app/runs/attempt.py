"""One process's go at a run. It plays the run from the start, and takes what is done already from the story."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from sqlalchemy import Row

from app.auth.caller import Caller
from app.errors import Unavailable, presentable
from app.observing import activity, ids
from app.runs.events import PlanDecided, PlanProposed, TurnEnd, TurnFinished, TurnStarted
from app.runs.log import stored
from app.runs.log.trace import store_trace
from app.runs.log.writer import Batcher, Change, Writer
from app.runs.steps import Steps
from app.runs.story import Story, TurnStory
from app.runs.views import Conclusion, PlannedTask
from app.store.runs import Status
from app.teams.turn import Cancelled, HandedOver
from app.workload import Stopper, Workload
from muster import telemetry

T = TypeVar("T")


Player = Callable[["Attempt"], Awaitable[Conclusion]]
"""A strategy. Given the same story it must ask for the same turns and plans."""


class _Waits(Exception):
    """The run is stored as waiting. A decision begins another attempt."""


class Attempt:
    def __init__(
        self, caller: Caller, row: Row[Any], story: Story, batcher: Batcher, steps: Steps, workload: Workload
    ) -> None:
        self.caller = caller
        self.story = story
        self.terms = story.terms
        self.stopper = Stopper()
        """Stops its turns. `HandedOver` leaves the run as it is, `Cancelled` follows its end, and all else fails it."""
        self.writer = Writer(batcher, row, story, self.stopper.stop)
        self.hold = self.writer.hold
        self._steps = steps
        self._workload = workload
        self._latest: asyncio.Event | None = None
        self._in_flight = 0
        self._wants_more = False

    async def play(self, player: Player) -> bool:
        """Up to the run's end or its next wait. False where another attempt has to go on with it."""
        terms = self.terms
        ids.begin(run=terms.run_id, caller=self.caller.id)
        with telemetry.continuing(terms.trace), telemetry.run_span(terms.strategy, terms.run_id) as span:
            try:
                await self._conclude(conclusion := await self._outcome(player))
            except (_Waits, Cancelled):
                return True
            except Unavailable:
                return False
            if conclusion.error:
                telemetry.note_failure(span, conclusion.error)
        activity.run_ended(terms.run_id, terms.strategy, conclusion.status)
        return True

    def turn_id(self, number: int) -> str:
        return f"{self.terms.run_id}-{number}"

    async def turn(self, turn_id: str, take: Callable[[], Awaitable[None]]) -> TurnStory:
        """The turn once it has ended. `take` is called unless it has, and must `begin` and `end` it."""
        # Each leg is a workflow of its own, with steps for its own turns alone.
        if turn_id not in self.story.settled:
            before, self._latest = self._latest, (begun := asyncio.Event())

            async def in_its_place() -> None:
                # Steps that begin together reach their work in any order. The budget goes to those asked for first.
                if before:
                    await before.wait()
                begun.set()
                await self._take(turn_id, take)

            await self._or_stop(self._steps.step(turn_id, in_its_place))
            begun.set()
        return self.story.turns[turn_id]

    async def wait(self, tasks: list[Any], *, return_when: str) -> tuple[Any, Any]:
        return await self._or_stop(self._steps.wait(tasks, return_when=return_when))

    def begin(self, turn_id: str, agent: str, message: str, change: Change | None = None, **more: Any) -> TurnStory:
        """`change` is made with the turn's first attempt."""
        earlier = self.story.turns.get(turn_id)
        number = earlier.start.attempt + 1 if earlier else 1
        started = TurnStarted(turn_id=turn_id, agent=agent, attempt=number, message=message, **more)
        self.writer.add(started, change=None if earlier else change)
        return self.story.turns[turn_id]

    def end(self, end: TurnEnd, change: Change | None = None) -> None:
        turn = self.story.turns[end.turn_id]
        # Not every agent streams, and a reader who joins the deltas should have the whole text all the same.
        if isinstance(end, TurnFinished) and end.text.startswith(heard := turn.text) and end.text != heard:
            self.writer.hear(turn, end.text.removeprefix(heard))
        self.writer.add(end, change=change)

    async def propose(self, number: int, tasks: Sequence[PlannedTask], agents: Sequence[str]) -> PlanDecided:
        """The decision on a plan. Where that is still to come, the attempt ends here."""
        if decided := self.story.decisions.get(number):
            return decided
        waits = self.terms.approve_plans
        proposed = PlanProposed(round=number, dispatches=list(tasks), agents=list(agents), waiting=waits)
        if waits:
            self.writer.add(proposed, status=Status.WAITING, upstream_token=None)
            await self.writer.flush()
            raise _Waits
        if number not in self.story.plans:
            self.writer.add(proposed)
        return PlanDecided(round=number, decision="approve", dispatches=proposed.dispatches)

    async def _outcome(self, player: Player) -> Conclusion:
        try:
            async with self.stopper.stoppable():
                return await player(self)
        except _Waits:
            raise
        except Exception as error:
            reason = self.stopper.reason or presentable(error)
        if isinstance(reason, Cancelled | Unavailable):
            raise reason
        return Conclusion(status=Status.FAILED, error=reason.phrase, detail=str(reason))

    async def _conclude(self, conclusion: Conclusion) -> None:
        failures, finished = self.story.close(conclusion)
        trace = partial(store_trace, owner=self.caller.id, story=self.story, finished=finished)
        self.writer.add(*failures, finished, change=trace, **stored.closing_columns(self.terms, finished))
        await self.writer.flush()

    async def _take(self, turn_id: str, take: Callable[[], Awaitable[None]]) -> None:
        if (known := self.story.turns.get(turn_id)) and known.end:
            await self._or_stop(self.writer.flush())
            return
        if self._workload.draining:  # The turns in flight finish, and the run is handed over before another.
            self._wants_more = True
            self._leave_if_drained()
            await _until_stopped()
        self._in_flight += 1
        await self._or_stop(take())
        await self._or_stop(self.writer.flush())
        self._in_flight -= 1
        self._leave_if_drained()

    def _leave_if_drained(self) -> None:
        if self._wants_more and not self._in_flight:
            self.stopper.stop(HandedOver())

    async def _or_stop(self, work: Awaitable[T]) -> T:
        """An error is not raised: a checkpoint would keep it for every later attempt, and other turns must learn it."""
        try:
            return await work
        except Exception as error:
            self.stopper.stop(presentable(error))
            return cast(T, await _until_stopped())


def _until_stopped() -> asyncio.Future[Any]:
    return asyncio.get_running_loop().create_future()
