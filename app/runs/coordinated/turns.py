"""Plays one of the coordinator's strategies as a run: each of its calls is a turn, and is made only once."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import orjson
from sqlalchemy import Connection

from app.errors import UpstreamError
from app.runs import plans
from app.runs.attempt import Attempt
from app.runs.events import REFUSED, TurnEnd, TurnFailed, TurnFinished
from app.runs.log.tool_calls import ToolLog
from app.runs.story import TurnStory
from app.runs.views import Conclusion, TurnUsage
from app.store import runs, spending
from app.store.database import Database
from app.store.runs import Status
from app.store.transactions import DatabaseAway
from muster.context import truncate
from muster.exceptions import BudgetExceeded, RunTimeout
from muster.models.usage import Usage
from muster.plain_json import as_json
from muster.runtime.calls import Call, Response
from muster.runtime.events import RunEvent, ToolFinished, ToolStarted, TurnDelta
from muster.runtime.run import Review
from muster.runtime.task import TaskPlan
from muster.runtime.timing import TIMEOUT
from muster.strategies.execution import Execution

_MESSAGE_SHOWN = 2000
"""A debate's messages repeat all that was said before."""
_OUT_OF_TIME = "out of time"


class _OutOfRounds(Exception):
    pass


class CoordinatedTurns:
    """For one attempt."""

    def __init__(self, attempt: Attempt, execution: Execution) -> None:
        self._attempt = attempt
        self._execution = execution
        self._plans = 0
        self._under_way: dict[int, ToolLog] = {}
        story, calls = attempt.story, execution.calls
        calls.checkpoint, calls.on_event = self._call, self._hear
        calls.budget.carry_over(story.calls, story.seconds_at_work)
        calls.chars_left -= sum(len(turn.text) for turn in story.turns.values() if turn.end)
        execution.run.wait, execution.run.review = attempt.wait, self._review

    async def play(self, database: Database) -> Conclusion:
        try:
            result = await self._execution.result()
        except BudgetExceeded as stop:
            return Conclusion(status=Status.FAILED, stop_reason="budget", error=REFUSED, detail=str(stop))
        except _OutOfRounds:
            detail = "Every plan was rejected, and max_rounds allows no more. Start another run."
            return Conclusion(status=Status.FAILED, stop_reason="max_rounds", error="no answer", detail=detail)
        finally:
            if self._execution.calls.bills:  # Of calls that were cut short.
                with suppress(DatabaseAway):
                    await database.write(partial(self._charge, self._take_bills()))
        meta = result["meta"]
        warnings = meta.get("warnings", []) + _failed_calls(self._execution.run.responses)
        if failure := meta.get("error"):
            return Conclusion(status=Status.FAILED, error=UpstreamError.phrase, detail=failure, warnings=warnings)
        return Conclusion(status=Status.SUCCEEDED, stop_reason="answered", final=result["final"], warnings=warnings)

    async def _call(self, call: Call) -> Response:
        """Always read from the log, so that the strategy sees the same the first time as in a replay."""
        turn_id = self._attempt.turn_id(call.number)
        return _response(await self._attempt.turn(turn_id, partial(self._make, turn_id, call)))

    async def _make(self, turn_id: str, call: Call) -> None:
        turn = self._attempt.begin(turn_id, call.agent, truncate(call.message, _MESSAGE_SHOWN))
        await self._attempt.writer.flush()
        self._under_way[call.number] = ToolLog(self._attempt.writer, turn)
        end = _end(turn, await call.make())
        del self._under_way[call.number]
        self._attempt.end(end, partial(self._charge, self._take_bills()))

    def _hear(self, event: RunEvent) -> None:
        match event:
            case TurnDelta():
                self._attempt.writer.hear(self._attempt.story.turns[self._attempt.turn_id(event.turn_id)], event.text)
            case ToolStarted():
                self._under_way[event.turn_id].started(event.call_id, event.tool, event.arguments)
            case ToolFinished():
                self._under_way[event.turn_id].finished(event.call_id, event.result, failed=event.failed)

    async def _review(self, plan: TaskPlan, workers: Sequence[str]) -> Review:
        self._plans += 1
        decided = await self._attempt.propose(self._plans, plans.as_planned(plan), workers)
        if decided.decision == "approve":
            return Review(plans.as_task_plan(decided.dispatches), decided.feedback)
        if self._plans == self._attempt.terms.max_rounds:
            raise _OutOfRounds
        return Review(None, decided.feedback)

    def _take_bills(self) -> list[Usage]:
        bills = self._execution.calls.bills
        taken, bills[:] = list(bills), []
        return taken

    def _charge(self, bills: Sequence[Usage], db: Connection) -> None:
        # One that is gone has been deleted with all else of its caller's.
        if bills and runs.find(db, self._attempt.terms.run_id):
            spending.add(db, self._attempt.caller.id, bills)


def _end(turn: TurnStory, response: Response) -> TurnEnd:
    fields: dict[str, Any] = turn.names | {"usage": TurnUsage.of(response.usage)}
    if stop := response.stop:
        error = _OUT_OF_TIME if isinstance(stop, RunTimeout) else REFUSED
        return TurnFailed(**fields, error=error, detail=str(stop), text=turn.text)
    if detail := response.error:
        error = TIMEOUT if detail == TIMEOUT else UpstreamError.phrase
        return TurnFailed(**fields, error=error, detail=detail, text=turn.text)
    value = None if isinstance(response.value, str) else orjson.loads(as_json(response.value))
    marks = {"truncated": response.truncated, "cached": response.cached}
    return TurnFinished(**fields | marks, text=str(response.value), value=value)


def _response(turn: TurnStory) -> Response:
    end, response = turn.end, partial(Response, turn.start.agent, duration_ms=turn.duration_ms)
    assert end
    if isinstance(end, TurnFinished):
        return response(end.text if end.value is None else end.value, truncated=end.truncated)
    stop = {REFUSED: BudgetExceeded, _OUT_OF_TIME: RunTimeout}.get(end.error)
    return response({"error": end.detail}, stop=stop(end.detail) if stop else None)


def _failed_calls(responses: Sequence[Response]) -> list[str]:
    return list(dict.fromkeys(f"A call of {response.agent} failed." for response in responses if response.error))
