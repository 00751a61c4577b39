"""Reads, creates and ends the stored record of a run, including all that is derived from its journal."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from app.agents.resolver import AgentResolver
from app.auth.caller import Caller
from app.errors import Conflict, NotFound, OverBudget, UpstreamError
from app.runs import legacy
from app.store import files, journal, outbox, runs, spending, traces, turns
from app.store.connection import Connection, Row
from app.store.runs import FINISHED
from app.store.sessions import SHARED
from app.teams.store import FailureRecipients, TurnFailure, TurnStore
from muster.observability import Task, Trace, local_time
from muster.run import events
from muster.run.events import CANCELLED, LogEvent, RunFinished, RunStarted, TurnFailed, TurnFinished, read_event
from muster.run.journal import Spending, Steps
from muster.run.state import RunState, TurnState, numbered
from muster.run.turn import steering_message
from muster.run.views import Conclusion, RunSummary, RunView, Status, TurnUsage
from muster.teams.messages import for_thread
from muster.teams.notices import Notice
from muster.usage import Usage, estimate_tokens
from muster.validation import as_json

_MESSAGE_SHOWN = 200


def summary_of(row: Row) -> RunSummary:
    return RunSummary(run_id=row.id, status=row.status, conversation_id=row.conversation_id, **row.summary)


def http_status(run: Conclusion) -> int:
    """Return the status for a client that has waited for the run's end."""
    if run.status is Status.FAILED:
        return OverBudget.status if run.stop_reason == "budget" else UpstreamError.status
    return 200 if run.status is Status.SUCCEEDED else Conflict.status


def owned_run(db: Connection, caller: Caller, run_id: str) -> Row:
    """Return the row of the caller's run. Raises `NotFound` if it is missing or belongs to another caller."""
    row = runs.find(db, run_id)
    if row is None or row.owner != caller.id:
        raise NotFound(f"You have no run {run_id!r}. GET /api/multi-agent/runs lists yours.", phrase="run not found")
    return row


def read_log(db: Connection, row: Row) -> dict[int, LogEvent]:
    """Return a run's events by id, without the text deltas."""
    log = {stored.id: read_event(stored.data) for stored in journal.events_without_deltas(db, row.id)}
    if isinstance(first := log[1], RunStarted) and not first.conversation_id:
        log[1] = first.model_copy(update={"conversation_id": row.conversation_id})
        return dict(zip(log, legacy.with_keys(list(log.values())), strict=True))
    return log


def read_state(db: Connection, row: Row) -> RunState:
    """Rebuild a run's state from its log. Text deltas are read only for the turns that have not ended."""
    state, starts = RunState(), {}
    for position, event in read_log(db, row).items():
        state.add(event)
        if isinstance(event, events.TurnStarted):
            starts[event.turn_id] = position
    if open_since := {turn.start.turn_id: starts[turn.start.turn_id] for turn in state.open_turns}:
        for stored in journal.deltas(db, row.id, min(open_since.values())):
            delta = events.TurnDelta.model_validate_json(stored.data)
            if stored.id > open_since.get(delta.turn_id, stored.id):
                state.add(delta)
    return state


def read_latest(db: Connection, row: Row) -> RunState:
    """Return a run's state, including the accepted decisions and messages that are not yet in its log."""
    state = read_state(db, row)
    _add_inputs(db, row, state)
    return state


def _add_inputs(db: Connection, row: Row, state: RunState) -> list[events.Input]:
    added = (
        [each for each in journal.inputs_after(db, row.id).values() if each.id not in state.received]
        if row.inputs
        else []
    )
    for event in added:
        state.add(event)
    return added


def read_view(db: Connection, row: Row) -> RunView:
    if row.status in FINISHED:
        return RunView.model_validate_json(journal.event(db, row.id, row.last_event))
    return read_latest(db, row).view(Conclusion(status=row.status))


def begin(db: Connection, owner: str, log: Sequence[LogEvent], **columns: Any) -> None:
    """Store a new run. Its log has `run.started` alone, unless it is a retry."""
    state = RunState()
    state.add(log[0])
    started = state.started
    columns |= {
        "owner": owner,
        "conversation_id": started.conversation_id,
        "summary": _summary(started),
        "last_event": len(log),
    }
    runs.add(db, started.run_id, started.message, **columns)
    runs.join_conversation(db, started.thread_ids.values(), started.conversation_id)
    journal.add_events(db, started.run_id, journal.numbered(log, 0))
    traces.begin(db, owner, owner, *_trace(state))


def preempt_and_append(db: Connection, row: Row, log: Iterable[LogEvent], **columns: Any) -> None:
    """Append events from outside the run's attempt, and raise `attempt` so that it can store nothing more."""
    stored = journal.numbered(log, row.last_event)
    runs.set_columns(db, row.id, **{"attempt": row.attempt + 1, "last_event": stored[-1].id} | columns)
    journal.add_events(db, row.id, stored)


@dataclass(slots=True)
class RunEnd:
    """The data that is needed to store a run's end and to act on it afterwards."""

    owner: str
    state: RunState
    steps: Steps
    finished: RunFinished
    cut_short: list[TurnState]
    """The turns that were still open, excluding those of nested teams."""
    next_runs: list[Row] = field(default_factory=list)
    """The runs that waited behind this one and can now start. It is filled in when the end is stored."""

    @property
    def columns(self) -> dict[str, Any]:
        ending = self.finished.model_dump(mode="json", include={"stop_reason", "ended_at"})
        summary = _summary(self.state.started) | ending | {"has_warnings": bool(self.finished.warnings)}
        return {
            "status": self.finished.status,
            "summary": summary,
            "ended_at": time.time(),
            "upstream_token": None,
            "behind": None,
        }


def failures_of(state: RunState, steps: Steps, conclusion: Conclusion) -> tuple[list[TurnFailed], list[Usage]]:
    """Return a `TurnFailed` for each open turn, and the estimated usage of their unfinished model calls."""
    failures, in_flight = [], []
    for turn in state.open_turns:
        usage = Usage()
        if isinstance(so_far := steps[turn.start.key].get("spending"), Spending):
            lost = so_far.interrupted(turn.text)
            usage = so_far.ended + lost if lost else so_far.ended
            in_flight += [lost] if lost else []
        elif turn.text:  # A remote upstream called the model, and reports its usage too late.
            usage = Usage(estimate_tokens(turn.start.message), estimate_tokens(turn.text), estimated=True)
        why: dict[str, Any] = {
            "error": conclusion.error or CANCELLED,
            "detail": conclusion.detail or "The run ended first.",
        }
        failures.append(TurnFailed(**turn.ids | why, text=turn.text, usage=TurnUsage.of(usage)))
    return failures, in_flight


@dataclass(frozen=True, slots=True)
class RunFinalizer:
    """Stores the end of a run, and its effects on threads, traces, totals and queued runs."""

    turn_store: TurnStore
    agents: AgentResolver
    scheduler: str | None
    """This process's id if it is a server. None for a command, which leaves queueing to the servers."""

    def conclude(self, db: Connection, row: Row, conclusion: Conclusion) -> RunEnd:
        """End an unfinished run from outside its attempt."""
        state, steps = read_state(db, row), journal.steps(db, row.id)
        unlogged, cut_short = _add_inputs(db, row, state), [turn for turn in state.own_turns if not turn.end]
        failures, in_flight = failures_of(state, steps, conclusion)
        for failure in failures:
            state.add(failure)
        end = RunEnd(row.owner, state, steps, finished_event(state, conclusion), cut_short)
        preempt_and_append(db, row, [*unlogged, *failures, end.finished], **end.columns)
        journal.drop_inputs(db, row.id, row.inputs)
        self.store_end(db, end)
        spending.add(db, row.owner, in_flight)
        return end

    def store_end(self, db: Connection, end: RunEnd) -> None:
        """Write what follows from a run's end: notices, its trace, its agents' counters, and the next run's start."""
        state, started = end.state, end.state.started
        if started.thread_ids:
            for turn in end.cut_short:
                self.fail_turn(db, end.owner, started, turn, end.steps)
            self._report_tasks_not_done(db, end)
            # Post steering messages to every thread, also of agents that had no turn since: the conversation may go on.
            added = (for_thread(steering_message(each), None) for each in state.steering)
            self.turn_store.post(db, end.owner, [Notice(each, list(started.thread_ids.values())) for each in added])
        if started.webhook:
            outbox.add(db, started.run_id, started.webhook)
        if state.drafts:
            files.discard_these(db, state.drafts)
        if undecided := [each.id for each in (*state.requests.values(), *state.pending)]:
            journal.remove_pending(db, started.run_id, undecided)
        if end.finished.status is Status.SUCCEEDED and any(end.steps.values()):
            journal.drop_steps(db, started.run_id)  # Any other run keeps them for its retry.
        summary, details = _trace(state, end.finished)
        if not traces.end(db, summary, details):  # A run may wait for longer than traces are kept.
            traces.begin(db, end.owner, end.owner, summary, details)
        end.next_runs = runs.unblock_next(db, started.run_id, self.scheduler)
        agents = {turn.start.agent for turn in state.calls}
        spending.add_agent_totals(
            db, SHARED, state, self.agents.counted_names(db, end.owner, agents, on_threads=bool(started.thread_ids))
        )

    def fail_turn(self, db: Connection, owner: str, started: RunStarted, turn: TurnState, steps: Steps) -> None:
        """End a failed turn on its thread, and notify the leader if it was a task. The turn may have no row yet."""
        start, end = turn.start, turn.end
        assert isinstance(end, TurnFailed)
        failure = TurnFailure(end.error, end.detail, end.text, turn.usage, steps[start.key], started.language)
        if row := turns.get(db, start.turn_id):
            self.turn_store.fail(db, row, failure)
        elif not start.leads:
            self._notify_leader(db, owner, started, start.turn_id, start.agent, start.message, failure)

    def _report_tasks_not_done(self, db: Connection, end: RunEnd) -> None:
        """Notify the leader of its last tasks that never started, so that it does not wait for them if asked again."""
        state = end.state
        led = state.leads
        if not (led and isinstance(led[-1].end, TurnFinished)):
            return
        number = led[-1].start.round or 1
        tasks, begun = state.plan(number) if number in state.plans else led[-1].end.dispatches, state.tasks_of(number)
        failure = TurnFailure(str(end.finished.error), str(end.finished.detail), language=state.started.language)
        for task_id, task in numbered(tasks):
            if task_id not in begun:
                source = f"{led[-1].start.turn_id}-{task_id}"
                self._notify_leader(db, end.owner, state.started, source, task.agent, task.task, failure)

    def _notify_leader(
        self, db: Connection, owner: str, started: RunStarted, source: str, agent: str, task: str, failure: TurnFailure
    ) -> None:
        report = FailureRecipients(task=task, thread_ids=[started.thread_ids[str(started.main_agent_name)]])
        self.turn_store.post(db, owner, [self.turn_store.failure_notice(source, agent, report, failure)])


def finished_event(state: RunState, conclusion: Conclusion) -> RunFinished:
    return RunFinished(**vars(state.view(conclusion, events.now())))


def _summary(started: RunStarted) -> dict[str, Any]:
    shown = {"message": started.message[:_MESSAGE_SHOWN], "created_at": started.at.isoformat()}
    return shown | started.model_dump(include={"strategy", "team", "thread_ids", "retry_of"})


def _trace(state: RunState, finished: RunFinished | None = None) -> tuple[dict[str, Any], str]:
    """Return the summary and the details of a run's trace, which operators read beside those of `POST /run`."""
    trace = Trace(state.started.message, state.started.strategy)
    trace.run_id, trace.started_at = state.started.run_id, local_time(state.started.at.timestamp())
    trace.spans = [turn.span() for turn in state.turns.values() if not turn.start.reused]
    trace.tasks = [
        Task(task.id or f"round {number}", "task", agent=task.agent)
        for number, plan in state.plans.items()
        for task in state.decisions.get(number, plan).dispatches
    ]
    if finished:
        trace.finish(finished.detail)
    return trace.summary() | {"durable": True}, as_json(trace.details()).decode()
