"""The state of a run: what its events add up to. Replay, the run's view, its trace and `muster ask` all read this."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from muster.messages import ASK_USER
from muster.observability import Span, local_time
from muster.run import events
from muster.run.budget import TIMEOUT
from muster.run.events import CANCELLED, OUT_OF_TIME, TASK, TurnFailed, TurnFinished, now
from muster.run.views import (
    Artifact,
    Conclusion,
    Decided,
    Pending,
    PlannedTask,
    ProviderWait,
    RunBudget,
    RunUsage,
    RunView,
    Steering,
    Summarised,
    TaskNotRun,
    Tokens,
    ToolCallView,
    TurnView,
)
from muster.usage import Usage

_SPAN_ERROR_CHARS = 1000


@dataclass(slots=True, eq=False)
class TurnState:
    """The latest attempt at one turn."""

    start: events.TurnStarted
    pieces: list[str] = field(default_factory=list)
    tool_calls: list[ToolCallView] = field(default_factory=list)
    waiting: ProviderWait | None = None
    summarised: Summarised | None = None
    end: events.TurnEnd | None = None

    @property
    def text(self) -> str:
        return self.end.text if self.end else "".join(self.pieces)

    @property
    def usage(self) -> Usage:
        return self.end.usage.as_usage() if self.end else Usage()

    @property
    def duration_ms(self) -> float:
        return ((self.end.at if self.end else now()) - self.start.at).total_seconds() * 1000

    @property
    def ids(self) -> dict[str, Any]:
        """The fields that each of its events has."""
        return {"turn_id": self.start.turn_id, "agent": self.start.agent, "attempt": self.start.attempt}

    def view(self) -> TurnView:
        end = self.end
        failure = isinstance(end, TurnFailed) and ("cancelled" if end.error == CANCELLED else "failed")
        status = {"status": failure or ("succeeded" if end else "running"), "partial": bool(failure or not end)}
        told = vars(self.start) | (vars(end) if end else {"text": self.text, "waiting": self.waiting})
        return TurnView.model_validate(told | status | {"tool_calls": self.tool_calls, "summarised": self.summarised})

    def span(self) -> Span:
        end = self.end
        span = Span(self.start.agent, "ok", self.duration_ms, at=local_time(end.at.timestamp() if end else None))
        if isinstance(end, TurnFailed):
            span.status = TIMEOUT if end.error in (TIMEOUT, OUT_OF_TIME) else "error"
            span.error = end.summary[:_SPAN_ERROR_CHARS]
        return span


class RunState:
    """A run in the library has no `started` event, and so no view."""

    started: events.RunStarted

    def __init__(self) -> None:
        self.turns: dict[str, TurnState] = {}
        """By id, in the order in which they first started."""
        self.plans: dict[int, events.PlanProposed] = {}
        self.decisions: dict[int, events.PlanDecided] = {}
        self.requests: dict[str, events.InputRequested] = {}
        self.received: dict[str, events.InputReceived] = {}
        """By the id of the request."""
        self.steering: list[events.MessageReceived] = []
        self.artifacts: dict[tuple[str, str], Artifact] = {}
        """The latest that each agent has produced under each name."""
        self.drafts: list[str] = []
        """The ids of the artifacts that later ones have replaced."""
        self._ids_by_key: dict[str, str] = {}
        self.scope = ""
        """The key of the turn whose team sees this state. It is empty for the run's own team."""

    def within(self, scope: str) -> "RunState":
        """Return the state for the team of the turn with that key. It shares all but the plans with this one."""
        inner = copy.copy(self)
        inner.scope, inner.plans, inner.decisions = scope, {}, {}
        return inner

    def add(self, event: events.Event) -> None:
        match event:
            case events.TextChunk():
                turn = self.turns[event.turn_id]
                turn.pieces.append(event.text)
                turn.waiting = None
            case events.TurnDelta():
                turn = self.turns[event.turn_id]
                turn.pieces.append(event.text)
                turn.waiting, turn.summarised = event.waiting, event.summarised or turn.summarised
            case events.TurnStarted():
                self._ids_by_key[event.key] = event.turn_id
                earlier = self.turns.get(event.turn_id)
                self.turns[event.turn_id] = TurnState(event, summarised=earlier.summarised if earlier else None)
            case events.ToolStarted():
                turn = self.turns[event.turn_id]
                turn.tool_calls.append(ToolCallView(tool=event.tool, arguments=event.arguments))
                turn.waiting = None
            case events.ToolFinished():
                calls = self.turns[event.turn_id].tool_calls
                outcome = {"result": event.result, "failed": event.failed, "interrupted": event.interrupted}
                calls[event.call - 1] = calls[event.call - 1].model_copy(update=outcome)
                self._add_artifacts(event.artifacts)
            case TurnFinished() | TurnFailed():
                self.turns[event.turn_id].end = event
                self.turns[event.turn_id].pieces.clear()
                self._add_artifacts(getattr(event, "artifacts", ()))
            case events.InputRequested():
                self.requests[event.id] = event
            case events.InputReceived():
                self.received[event.id] = event
            case events.MessageReceived():
                self.steering.append(event)
            case events.PlanProposed():
                self.plans[event.round] = event
            case events.PlanDecided():
                self.decisions[event.round] = event
            case events.RunStarted():
                self.started = event

    def _add_artifacts(self, artifacts: Iterable[Artifact]) -> None:
        """A turn that is replayed reports its own again."""
        for each in (each for each in artifacts if each.id not in self.drafts):
            if (earlier := self.artifacts.get((each.agent, each.name), each)).id != each.id:
                self.drafts.append(earlier.id)
            self.artifacts[each.agent, each.name] = each

    def find(self, key: str) -> TurnState | None:
        """Return the turn that has begun under this key."""
        return self.turns.get(self._ids_by_key.get(key, ""))

    @property
    def own_turns(self) -> list[TurnState]:
        """The turns of this team, without those inside a teammate that is a team."""
        return [turn for turn in self.turns.values() if turn.start.scope == self.scope]

    @property
    def open_turns(self) -> list[TurnState]:
        return [turn for turn in self.turns.values() if not turn.end]

    @property
    def open_requests(self) -> list[events.InputRequested]:
        undecided = (request for request in self.requests.values() if request.id not in self.received)
        return [request for request in undecided if not self.turns[request.turn_id].end]

    @property
    def pending(self) -> list[Pending]:
        """What waits for a person, unless the run has ended."""
        plans = (self.plan_entry(number) for number, plan in self.plans.items() if plan.waiting)
        undecided = [entry for entry in plans if entry.round not in self.decisions]
        return [*(Pending(**vars(request)) for request in self.open_requests), *undecided]

    @property
    def decided(self) -> list[Decided]:
        of_plans = (
            self.plan_entry(number).decided(
                each.decision, each.decided_by, decided_at=each.at, feedback=each.feedback, dispatches=self.plan(number)
            )
            for number, each in self.decisions.items()
        )
        others = (Decided(**vars(each)) for each in self.received.values())
        return sorted((*of_plans, *others), key=lambda each: each.decided_at)

    def plan_entry(self, number: int) -> Pending:
        plan, starts = self.plans[number], (turn.start for turn in reversed(self.own_turns))
        start = next(each for each in starts if each.part in ("lead", "plan") and each.round == number)
        about: dict[str, Any] = {"agent": start.agent, "turn_id": start.turn_id, "dispatches": plan.dispatches}
        return Pending(id=plan_id(number), kind="plan", requested_at=plan.at, round=number, **about)

    @property
    def leads(self) -> list[TurnState]:
        """The leader's turns. A round has several where a new message has overtaken one."""
        return [turn for turn in self.own_turns if turn.start.part == "lead"]

    @property
    def calls(self) -> list[TurnState]:
        """The turns that have ended and count as calls of this run: neither refused nor reused."""
        return [turn for turn in self.turns.values() if turn.end and not (turn.start.refused or turn.start.reused)]

    @property
    def seconds_elapsed(self) -> float:
        """Since the run began, less its waits for decisions on plans."""
        waits = ((decided.at - self.plans[number].at).total_seconds() for number, decided in self.decisions.items())
        return (now() - self.started.at).total_seconds() - sum(waits)

    def tasks_of(self, number: int) -> dict[str, TurnState]:
        """Return the turns that do the tasks of that round's plan, by task id."""
        starts = ((turn.start, turn) for turn in self.own_turns)
        return {str(start.task_id): turn for start, turn in starts if (start.part, start.round) == (TASK, number)}

    def plan(self, number: int) -> list[PlannedTask]:
        """Return that round's tasks, with the edits that they were approved with."""
        decided = self.decisions.get(number)
        return (decided if decided and decided.decision == "approve" else self.plans[number]).dispatches

    def usage_by_agent(self) -> dict[str, Usage]:
        by_agent = defaultdict[str, Usage](Usage)
        for turn in self.turns.values():
            by_agent[turn.start.agent] += turn.usage
        return by_agent

    @property
    def cache_hits(self) -> list[str]:
        """The agent of each turn that a cache answered."""
        return [turn.start.agent for turn in self.calls if isinstance(turn.end, TurnFinished) and turn.end.cached]

    def tool_warnings(self) -> list[str]:
        return [
            f"A call of {call.tool} by {turn.start.agent} was interrupted, and may have acted."
            for turn in self.turns.values()
            for call in turn.tool_calls
            if call.interrupted or (call.result is None and isinstance(turn.end, TurnFailed) and call.tool != ASK_USER)
        ]

    def view(self, standing: Conclusion, ended_at: datetime | None = None) -> RunView:
        started, turns, by_agent = self.started, self.turns.values(), self.usage_by_agent()
        total = sum(by_agent.values(), Usage())
        of_decisions = [warning for decided in self.decisions.values() for warning in decided.warnings]
        of_decisions += (warning for decided in self.received.values() for warning in decided.warnings)
        limits = (turn.start.limit or (turn.end and turn.end.limit) for turn in turns if not turn.start.reused)
        return RunView(
            **{name: getattr(standing, name) for name in Conclusion.model_fields if name != "warnings"},
            warnings=list(dict.fromkeys([*started.warnings, *of_decisions, *standing.warnings, *self.tool_warnings()])),
            run_id=started.run_id,
            strategy=started.strategy,
            thread_ids=started.thread_ids,
            usage=RunUsage(
                total=Tokens(**total.counts()),
                agents={name: Tokens(**usage.counts()) for name, usage in by_agent.items() if usage.total_tokens},
                cache_hits=len(self.cache_hits),
                cost=total.cost,
                estimated=total.estimated,
            ),
            turns=[turn.view() for turn in turns],
            plan=self.plan(len(self.plans)) if self.plans else None,
            round=len(self.plans),
            created_at=started.at,
            ended_at=ended_at,
            message=started.message,
            conversation_id=started.conversation_id,
            metadata=started.metadata,
            budget=RunBudget(**dict(started.budget), spent=next(filter(None, limits), None)),
            retry_of=started.retry_of,
            pending=[] if ended_at else self.pending,
            artifacts=list(self.artifacts.values()),
            files=started.files,
            decisions=self.decided,
            messages=[Steering(id=each.id, message=each.message) for each in self.steering],
            tasks_not_run=list(self._tasks_not_run(standing if ended_at else None)),
        )

    def _tasks_not_run(self, end: Conclusion | None) -> Iterator[TaskNotRun]:
        """Until the run's `end`, a task that has not started may yet do so."""
        for number, proposed in self.plans.items():
            decided, planned, turns = self.decisions.get(number), self.plan(number), self.tasks_of(number)
            if decided and decided.decision == "reject":
                yield from (_not_run(number, *each, "The plan was rejected.") for each in numbered(planned))
                continue
            for task_id, task in numbered(proposed.dispatches):
                if task not in planned:
                    yield _not_run(number, task_id, task, "It was edited out of the plan.")
            for task_id, task in numbered(planned):
                turn = turns.get(task_id)
                if turn and turn.start.refused:
                    yield _not_run(number, task_id, task, "The budget had no room for it.")
                elif end and not turn:
                    yield _not_run(number, task_id, task, _why_skipped(task, turns, end))

        latest = {turn.start.round: turn for turn in self.leads}
        for turn in self.leads:
            number, missed_steering = turn.start.round or 1, latest[turn.start.round] is not turn
            if end and (missed_steering or number not in self.plans) and isinstance(turn.end, TurnFinished):
                cause = (
                    "overtaken" if missed_steering else "last call" if turn.start.stop_reason else str(end.stop_reason)
                )
                reason = _NOT_PROPOSED.get(cause, _ended_first(end))
                yield from (_not_run(number, *each, reason) for each in numbered(turn.end.dispatches))


_NOT_PROPOSED = {
    "overtaken": "The user added a message before it was handed out.",
    "last call": "The leader handed it out in its last call.",
    "repeated": "The same plan had been done already.",
    "budget": "The budget had no room for it.",
}


def plan_id(number: int) -> str:
    """Return the id that the plan of that round has as a pending entry."""
    return f"plan-{number}"


def numbered(tasks: list[PlannedTask]) -> list[tuple[str, PlannedTask]]:
    """Pair each task of a plan with its id. A leader's tasks have none, and go by their place."""
    return [(task.id or str(place), task) for place, task in enumerate(tasks, 1)]


def _not_run(number: int, task_id: str, task: PlannedTask, reason: str) -> TaskNotRun:
    return TaskNotRun(round=number, task_id=task_id, agent=task.agent, task=task.task, reason=reason)


def _why_skipped(task: PlannedTask, turns: dict[str, TurnState], end: Conclusion) -> str:
    for needed in task.depends_on:
        if needed not in turns or isinstance(turns[needed].end, TurnFailed):
            return f"Its dependency {needed} did not succeed."
    return _ended_first(end)


def _ended_first(end: Conclusion) -> str:
    return "The run was cancelled first." if end.error == CANCELLED else "The run ended first."
