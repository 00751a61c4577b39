"""What people send to a run that is under way: decisions on what it waits for, and messages that steer it."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from app.auth.caller import Caller
from app.capacity import Capacity
from app.errors import BadRequest, Conflict, NotFound
from app.runs import decisions, records
from app.runs.decisions import NotWaiting
from app.runs.records import owned_run
from app.runs.requests import Decision, PendingDecision
from app.runs.worker import RunWorker
from app.settings import Limits
from app.store import journal, runs
from app.store.connection import Connection, Row
from app.store.database import Database
from app.store.runs import FINISHED, RunSegment
from muster.json_schema import Unverifiable, violations
from muster.run.events import InputReceived, MessageReceived, PlanDecided, RunStarted
from muster.run.state import RunState, plan_id
from muster.run.views import Conclusion, Pending, PendingPage, RunDecided, RunPending, RunView, Status, Steering
from muster.security import Role

_MAX_MESSAGES = 100
"""How many steering messages one run accepts."""
_MAX_RUNS_SEARCHED = 50

_Sent = InputReceived | MessageReceived | PlanDecided
_Compose = Callable[[Connection], tuple[Row, RunState, Sequence[_Sent]]]


@dataclass(frozen=True, slots=True)
class HumanInput:
    """Lists the entries that wait for a person, and stores decisions and steering messages for their runs."""

    limits: Limits
    database: Database
    capacity: Capacity
    worker: RunWorker
    is_embedded: bool

    async def pending(self, caller: Caller, cursor: int | None, limit: int) -> PendingPage:
        """List what the caller may decide, oldest first."""

        def page(db: Connection) -> PendingPage:
            roles = [role for role in Role if caller.role.includes(role)]
            rows = journal.pending_for(db, caller.id, roles, cursor or 0, limit + 1)
            of_runs = filter(None, (runs.find(db, run_id) for run_id in {row.run_id for row in rows[:limit]}))
            entries = {(run.id, each.id): each for run in of_runs for each in records.read_latest(db, run).pending}
            listed = [RunPending(**vars(entries[row.run_id, row.id]), run_id=row.run_id) for row in rows[:limit]]
            return PendingPage(pending=listed, next_cursor=str(rows[limit - 1].seq) if rows[limit:] else None)

        return await self.database.read(page)

    async def questions_to(self, caller: Caller) -> list[tuple[RunPending, RunStarted]]:
        """Return the open questions of the caller's runs that asked most recently, each with its `run.started`."""

        def find(db: Connection) -> list[tuple[RunPending, RunStarted]]:
            rows = filter(
                None, (runs.find(db, each) for each in journal.runs_with_pending(db, caller.id, _MAX_RUNS_SEARCHED))
            )
            return [
                (RunPending(**vars(entry), run_id=state.started.run_id), state.started)
                for state in (records.read_latest(db, row) for row in rows)
                for entry in state.pending
                if entry.kind == "question"
            ]

        return await self.database.read(find)

    async def decide(self, caller: Caller, run_id: str, entry_id: str, body: PendingDecision) -> RunDecided:
        """Decide one pending entry, and resume its run. The caller may be an approver instead of the owner."""
        row, _, entry = await self.database.read(_open_entry, caller, run_id, entry_id)
        decisions.check_fits(entry, body)
        if body.arguments is not None:
            await _check_arguments(entry, body.arguments)

        def compose(db: Connection) -> tuple[Row, RunState, list[_Sent]]:
            row, state, entry = _open_entry(db, caller, run_id, entry_id)
            if entry.kind == "plan":
                return row, state, [decisions.decide_plan(state, body, self.limits.plan_tasks, caller.id)]
            return row, state, [decisions.decide_request(entry, body, caller.id)]

        # An approver's own limits have no bearing on somebody else's run.
        async with self.capacity.admission(caller.id) if row.owner == caller.id else nullcontext():
            state = await self._accept(caller, run_id, compose)
        decided = next(each for each in state.decided if each.id == entry_id)
        return RunDecided(**vars(decided), run_id=run_id, warnings=body.warnings)

    async def decide_plan(self, caller: Caller, run_id: str, decision: Decision) -> RunView:
        """Decide the plan that the caller's run is waiting on, and resume the run."""

        def compose(db: Connection) -> tuple[Row, RunState, list[_Sent]]:
            row = owned_run(db, caller, run_id)
            if row.status != Status.WAITING:
                raise NotWaiting(f"This run waits for no decision: its status is {row.status}.")
            state = records.read_latest(db, row)
            if not any(entry.kind == "plan" for entry in state.pending):
                raise NotWaiting("This run waits, but not with a plan. Decide each entry of its `pending`.")
            return row, state, [decisions.decide_plan(state, decision, self.limits.plan_tasks, caller.id)]

        async with self.capacity.admission(caller.id):
            return (await self._accept(caller, run_id, compose)).view(Conclusion(status=Status.RUNNING))

    async def steer(self, caller: Caller, run_id: str, message: str) -> Steering:
        """Add a message to an unfinished run, and withdraw its tool calls that await approval.

        No load limit applies, because the message may be meant to stop a tool call.
        """

        def compose(db: Connection) -> tuple[Row, RunState, list[_Sent]]:
            row = owned_run(db, caller, run_id)
            if row.status in FINISHED:
                detail = f"This run has finished: its status is {row.status}. Ask again, with `continues`."
                raise Conflict(detail, phrase="finished")
            state = records.read_latest(db, row)
            if state.started.thread_ids and not self.is_embedded:
                detail = "This run's agents work on the upstream server, where Muster cannot stop their tool calls."
                raise Conflict(f"{detail} Cancel it, and ask again with `continues`.", phrase="cannot steer")
            if len(state.steering) >= _MAX_MESSAGES:
                detail = f"A run takes at most {_MAX_MESSAGES} messages. Ask again, with `continues`."
                raise Conflict(detail, phrase="cannot steer")
            calls = (entry for entry in state.pending if entry.kind == "tool")
            withdrawn = (InputReceived(**vars(entry.decided("withdraw"))) for entry in calls)
            added = MessageReceived(id=f"{run_id}-message-{len(state.steering) + 1}", message=message)
            return row, state, [added, *withdrawn]

        added = (await self._accept(caller, run_id, compose)).steering[-1]
        return Steering(id=added.id, message=added.message)

    async def _accept(self, caller: Caller, run_id: str, compose: _Compose) -> RunState:
        """Store the events that `compose` returns, resume the run if they decide an entry, and return its state."""

        def store(db: Connection) -> tuple[Row, RunState, dict[str, Any]]:
            row, state, sent = compose(db)
            for event in sent:
                state.add(event)
            decided_ids = [_entry_id(event) for event in sent if not isinstance(event, MessageReceived)]
            journal.remove_pending(db, row.id, decided_ids)
            resumed = self._resume_columns(db, caller, row, state) if decided_ids else {}
            if row.status == Status.WAITING:
                records.preempt_and_append(db, row, sent, **resumed or {"attempt": row.attempt})
            else:
                journal.add_input(db, row, sent)
                if resumed:
                    runs.set_columns(db, row.id, **resumed)
            return row, state, resumed

        await self.worker.queue.open()
        found = await self.database.read(runs.find, run_id)
        row, state, resumed = await self.database.write_on(runs.keys(found) if found else (), store)
        if resumed:
            self.worker.schedule(RunSegment(row.id, row.leg + 1, row.owner), is_behind=bool(resumed.get("behind")))
        self.worker.broker.publish(row.id)
        await self.worker.forward_inputs(row.id)
        return state

    def _resume_columns(self, db: Connection, caller: Caller, row: Row, state: RunState) -> dict[str, Any]:
        """Return the column values that queue a run again. They are empty if it is already executing or due."""
        now = time.time()
        again = {"leg": row.leg + 1, "due_at": now}
        if row.status == Status.RUNNING:
            return again if (row.due_at or 0) > now and not row.behind else {}  # It is waiting for a provider.
        # The run rejoins the queue for its threads, behind the runs that are already there.
        position = runs.position(db, row.owner, row.conversation_id, state.started.thread_ids.values())
        waited = {"queued_seconds": row.queued_seconds + now - (row.due_at or now)}
        owner = caller if caller.id == row.owner else Caller.of(row.owner)
        return again | position | waited | self.worker.columns_for(owner) | {"status": Status.RUNNING}


def _entry_id(event: InputReceived | PlanDecided) -> str:
    return plan_id(event.round) if isinstance(event, PlanDecided) else event.id


def _open_entry(db: Connection, caller: Caller, run_id: str, entry_id: str) -> tuple[Row, RunState, Pending]:
    """Return an entry that the caller may decide now. The errors reveal nothing else about another caller's run."""
    row = runs.find(db, run_id)
    state = records.read_latest(db, row) if row else RunState()
    plans = (state.plan_entry(number) for number, plan in state.plans.items() if plan.waiting)
    entry = next((each for each in (*state.requests.values(), *plans) if each.id == entry_id), None)
    role = entry.approver_role if entry else None
    if not (row and role and caller.role.includes(role)):
        row = owned_run(db, caller, run_id)
        caller.require(role or Role.USER)
    if entry is None:
        raise NotFound(f"This run has no entry {entry_id[:100]!r}. Its `pending` lists them.", phrase="entry not found")
    if earlier := next((each for each in state.decided if each.id == entry_id), None):
        outcome = f"{earlier.decided_by} has decided it" if earlier.decided_by else "The run has withdrawn it"
        raise NotWaiting(f"{outcome} already: {earlier.decision}.")
    if row.status in FINISHED:
        raise NotWaiting("Its run has ended, so it needs no decision.")
    return row, state, entry


async def _check_arguments(entry: Pending, arguments: dict[str, Any]) -> None:
    try:
        if problems := await violations(arguments, entry.parameters or {}):
            raise BadRequest(f"{entry.tool} does not take these arguments. {' '.join(problems)}")
    except Unverifiable:
        raise BadRequest(
            f"The schema of {entry.tool} cannot be applied. Approve the call as it is, or reject it."
        ) from None
