"""Reads the unfinished and the failed runs of release 0.1.0, whose log knew a turn only by its number."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

from app.store import turns
from app.store.connection import Connection
from muster.context import truncate
from muster.run import events
from muster.run.events import REFUSED, TASK, LogEvent, TurnFailed, TurnFinished, TurnStarted
from muster.run.state import RunState, numbered
from muster.run.turn import MESSAGE_SHOWN, TurnSpec
from muster.run.views import PlannedTask, TurnUsage
from muster.strategies.leader import LEADER
from muster.usage import Usage
from muster.validation import split_commas


class UnloggedEvents(NamedTuple):
    ends: list[events.TurnEnd]
    corrections: dict[str, str]
    """What was wrong with a leader's first reply, by the key of its turn."""


def with_keys(log: Sequence[LogEvent]) -> Iterator[LogEvent]:
    """Give each turn that has no key the one that its strategy now asks for it by."""
    refused = {event.turn_id for event in log if isinstance(event, TurnFailed) and event.error == REFUSED}
    state, labels, keys = RunState(), dict[str, dict[str, Any]](), Counter[str]()
    for event in log:
        if isinstance(event, TurnStarted) and not event.key:
            if event.turn_id not in labels:
                spec = _spec(state, event)
                keys[spec.key] += 1
                key = spec.key if keys[spec.key] == 1 else f"{spec.key}#{keys[spec.key]}"
                labels[event.turn_id] = {"key": key, "part": spec.part, "round": spec.round, "task_id": spec.task_id}
            event = event.model_copy(update=labels[event.turn_id] | {"refused": event.turn_id in refused})
        state.add(event)
        yield event


def _spec(state: RunState, start: TurnStarted) -> TurnSpec:
    started, plan = state.started, len(state.plans)
    nth = 1 + sum(turn.start.agent == start.agent for turn in state.turns.values())
    part, number = "answer", cast(int | None, nth)
    if start.leads:
        part = "lead"
    elif started.strategy in (LEADER, "supervisor"):
        is_planning = not plan or (plan in state.decisions and state.decisions[plan].decision == "reject")
        if not is_planning and (task_id := _task_id(state, start)):
            return TurnSpec(start.agent, "", TASK, plan, task_id)
        part, number = ("plan", plan + 1) if is_planning else ("report", None)
    elif started.strategy == "debate":
        part, number = ("statement", nth) if nth <= started.options["rounds"] else ("judge", None)
    elif started.strategy == "consensus":
        part, number = ("proposal", "vote", "judge")[nth - 1], None
    elif started.strategy == "sequential":
        part, number = "step", len(state.turns) + 1
    elif started.strategy == "relay":
        part, number = (
            "draft",
            len(state.turns) // len(split_commas(started.options["order"]) or started.agent_names) + 1,
        )
    return TurnSpec(start.agent, "", part, number)


def _task_id(state: RunState, start: TurnStarted) -> str | None:
    """Of the tasks that this turn could be, it is the one that was ready first."""
    begun, ready = state.tasks_of(len(state.plans)), []
    for place, (task_id, task) in enumerate(numbered(state.plan(len(state.plans)))):
        ends = [begun[each].end if each in begun else None for each in task.depends_on]
        is_alike = task.agent == start.agent and start.message in (task.task, truncate(task.task, MESSAGE_SHOWN))
        if is_alike and task_id not in begun and all(isinstance(end, TurnFinished) for end in ends):
            ready.append((max((end.at for end in ends if end), default=state.started.at), place, task_id))
    return min(ready)[2] if ready else None


def unlogged_events(db: Connection, state: RunState) -> UnloggedEvents:
    """Return what that release had stored with a turn's row, and not in the log."""
    ends: list[events.TurnEnd] = []
    corrections = {}
    for turn in state.open_turns:
        if not (row := turns.get(db, turn.start.turn_id)):
            continue
        told: dict[str, Any] = turn.ids | {"usage": TurnUsage.of(Usage(**row.usage or {}))}
        if row.state == turns.TurnStatus.SUCCEEDED:
            tasks = (
                [PlannedTask(agent=agent, task=task) for agent, task in row.outcome["status"]]
                if turn.start.leads
                else []
            )
            told |= {mark: mark in row.outcome for mark in ("truncated", "question")}
            ends.append(TurnFinished(**told, text=row.progress["text"], dispatches=tasks))
        elif row.ended_at:
            ends.append(TurnFailed(**told, error=row.outcome["error"], detail=row.outcome["message"], text=turn.text))
        elif row.progress:
            corrections[turn.start.key] = row.progress["problem"]
    return UnloggedEvents(ends, corrections)
