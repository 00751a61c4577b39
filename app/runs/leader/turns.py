"""Takes a run's turns through the router, and tells its log of them."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Row

from app.errors import GatewayError, UpstreamError
from app.runs.attempt import Attempt
from app.runs.events import REFUSED, TurnEnd, TurnFailed, TurnFinished
from app.runs.leader.frames import FrameListener
from app.runs.leader.reserve import is_near_its_end, likely_usage, spare_budget
from app.runs.log.writer import Change
from app.runs.story import TurnStory
from app.runs.views import PlannedTask, StopReason, TurnUsage
from app.store import turns
from app.store.database import Database
from app.store.transactions import DatabaseAway
from app.store.turns import State
from app.teams.dispatch import Dispatch
from app.teams.ledger import Superseded
from app.teams.router import InRun, Router, TeamTurn
from app.teams.runner import Runner
from app.teams.team import Team
from app.teams.turn import Ending, HandedOver, Order
from muster.exceptions import BudgetExceeded
from muster.models.usage import Usage
from muster.runtime.budget import BudgetManager
from muster.runtime.timing import TIMEOUT


class LeaderTurns:
    """For one attempt. Turns are numbered in the order in which they are asked for."""

    def __init__(self, attempt: Attempt, database: Database, router: Router, runner: Runner) -> None:
        self._attempt = attempt
        self._database = database
        self._router = router
        self._runner = runner
        self._team = Team(attempt.terms.thread_ids)
        self._leader = str(attempt.terms.main_agent_name)
        self._taken = 0
        self._one_by_one = asyncio.Lock()
        """Keeps a plan's order in the queue of a specialist that has two of its tasks."""
        self._left_open: dict[str, Row[Any]] = {}

    async def catch_up(self) -> None:
        """An earlier attempt may have stopped between storing a turn's end and logging it."""
        for turn in self._attempt.story.open_turns:
            row = await self._database.read(turns.get, turn.start.turn_id)
            if row and row.ended_at:
                self._attempt.end(_stored_end(turn, row))
            elif row:
                self._left_open[row.id] = row

    def next_stop_reason(self) -> StopReason | None:
        """`budget` where that makes the leader's next turn its last. One that has begun stays what it was."""
        story = self._attempt.story
        if begun := story.turns.get(self._attempt.turn_id(self._taken + 1)):
            return begun.start.stop_reason
        return "budget" if is_near_its_end(story) else None

    async def lead(self, message: str, stop_reason: StopReason | None) -> TurnStory:
        asked = TeamTurn(self._team, self._leader, message, leads=True, model=self._attempt.terms.model)
        turn_id = self._next_id()
        return await self._attempt.turn(turn_id, partial(self._take, turn_id, asked, None, None, stop_reason))

    async def hand_out(self, leader: TurnStory, tasks: Sequence[PlannedTask]) -> list[TurnStory]:
        """The team hears of the tasks now, and not with the leader's turn: not every plan is carried out."""
        attempt, spare = self._attempt, spare_budget(self._attempt.story)
        taking: list[asyncio.Task[TurnStory]] = []
        dispatches = [Dispatch(task.agent, task.task) for task in tasks]
        announce = self._router.announcement(attempt.caller, self._team, self._leader, leader.start.turn_id, dispatches)
        async with asyncio.TaskGroup() as group:
            for agent, task in dispatches:
                asked = TeamTurn(
                    self._team,
                    agent,
                    task,
                    leads=False,
                    model=attempt.terms.specialist_model,
                    has_room=spare.has_room_after,
                )
                turn_id = self._next_id()
                take = partial(self._take, turn_id, asked, spare, None if taking else announce, None)
                taking.append(group.create_task(attempt.turn(turn_id, take)))
        return [task.result() for task in taking]

    def _next_id(self) -> str:
        self._taken += 1
        return self._attempt.turn_id(self._taken)

    async def _take(
        self, turn_id: str, asked: TeamTurn, spare: BudgetManager | None, change: Change | None, stop: StopReason | None
    ) -> None:
        attempt = self._attempt
        turn = attempt.begin(turn_id, asked.agent, asked.message, change, leads=asked.leads, stop_reason=stop)
        await attempt.writer.flush()
        try:
            in_run = InRun(attempt.hold, self._left_open.get(turn_id))
            async with self._one_by_one:
                order = await self._router.order(attempt.caller, asked, turn_id, in_run)
            end = await (self._within(spare, order, turn) if spare else self._play(order, turn))
        except (HandedOver, DatabaseAway):
            raise
        except GatewayError as error:
            end = _failed(turn, error.frame_data(), Usage())
        attempt.end(end)

    async def _within(self, spare: BudgetManager, order: Order, turn: TurnStory) -> TurnEnd:
        try:
            claim = await spare.claim(partial(likely_usage, self._attempt.story))
        except BudgetExceeded:
            refusal = GatewayError("The run's budget has no room for this task.", phrase=REFUSED)
            await self._runner.refuse(order, refusal)
            raise refusal from None
        end = await self._play(order, turn, spare.seconds_left)
        spare.redeem(claim, end.usage.as_usage())
        return end

    async def _play(self, order: Order, turn: TurnStory, seconds: float | None = None) -> TurnEnd:
        playing = self._runner.launch(order, FrameListener(self._attempt.writer, turn))
        try:
            async with asyncio.timeout(seconds):
                await playing.ended.wait()
        except TimeoutError:
            playing.stop(UpstreamError("The run's time ran out before this task was done.", phrase=TIMEOUT))
        finally:
            if not playing.ended.is_set():
                playing.stop(self._attempt.stopper.reason or HandedOver())
                await playing.ended.wait()
        match result := playing.result:
            case Ending():
                return _finished(turn, result.text, result.last_frame or {}, playing.usage)
            case HandedOver() | DatabaseAway():
                raise result
            # So ends a turn that was stored by a commit which got no answer.
            case Superseded() if (row := await self._database.read(turns.get, order.id)) and row.ended_at:
                return _stored_end(turn, row)
        assert result
        return _failed(turn, result.frame_data(), playing.usage)


def _stored_end(turn: TurnStory, row: Row[Any]) -> TurnEnd:
    usage = Usage(**row.usage or {})
    if row.state == State.SUCCEEDED:
        return _finished(turn, row.progress["text"], row.outcome, usage)
    return _failed(turn, row.outcome, usage)


def _finished(turn: TurnStory, text: str, last_frame: Mapping[str, Any], usage: Usage) -> TurnFinished:
    handed_out = last_frame["status"] if turn.start.leads else ()
    return TurnFinished(
        **turn.names,
        text=text,
        dispatches=[PlannedTask(agent=agent, task=task) for agent, task in handed_out],
        truncated="truncated" in last_frame,
        question="question" in last_frame,
        usage=TurnUsage.of(usage),
    )


def _failed(turn: TurnStory, error_frame: Mapping[str, str], usage: Usage) -> TurnFailed:
    error, detail = error_frame["error"], error_frame["message"]
    return TurnFailed(**turn.names, error=error, detail=detail, text=turn.text, usage=TurnUsage.of(usage))
