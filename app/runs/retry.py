"""Begins the journal of a retry with all that the failed run had finished and that still holds."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from muster.run import events
from muster.run.events import INVALID_OUTPUT, REVISION, TASK, LogEvent, TurnFailed, TurnFinished
from muster.run.journal import RUN, Outage, Spending, Step, Steps, ToolIntent
from muster.run.state import RunState, TurnState
from muster.run.views import TurnUsage
from muster.teams.turns import InvalidDispatch


def carry_over(
    log: Sequence[LogEvent], steps: Steps, run_id: str, *, own_threads: bool
) -> tuple[list[LogEvent], dict[tuple[str, str], Step]]:
    """Return the events that follow the retry's `run.started`, and its steps.

    With `own_threads`, a turn that is taken again gives its input the ids that it had, so that no thread has it twice.
    """
    state = RunState()
    for event in log:
        state.add(event)
    last = log[-1]
    kept = _kept_turns(state, steps, last.error if isinstance(last, events.RunFinished) else None)
    plans = {number for number in state.plans if _is_used(state, steps, kept, number)}
    return _renamed(log, kept, plans, run_id), _steps_to_replay(state, steps, kept, plans, own_threads)


def _kept_turns(state: RunState, steps: Steps, error: str | None) -> list[TurnState]:
    """A turn that failed, or that a budget cut short, is taken again unless later work has built on it."""
    turns = list(state.turns.values())
    corrections = takewhile(lambda turn: turn.start.part == REVISION and not turn.tool_calls, reversed(turns))
    to_blame = list(corrections) if error == INVALID_OUTPUT else turns[-1:] if error == "no answer" else []

    def is_sound(turn: TurnState) -> bool:
        was_forced = turn.start.stop_reason == "budget" or (turn.end and turn.end.limit)
        return isinstance(turn.end, TurnFinished) and not was_forced and turn not in to_blame

    def builds_on(later: TurnState, turn: TurnState) -> bool:
        if not (turn.end and later.start.at >= turn.end.at and later is not turn):
            return False
        if turn.start.part == later.start.part == TASK and isinstance(turn.end, TurnFailed):
            return later.start.round != turn.start.round  # No task of the same plan is given a failure.
        has_acted = any(isinstance(step, ToolIntent) for step in steps[later.start.key].values())
        return is_sound(later) or (has_acted and turn.start.part == "plan")

    return [turn for turn in turns if is_sound(turn) or any(builds_on(later, turn) for later in turns)]


def _is_used(state: RunState, steps: Steps, kept: Sequence[TurnState], number: int) -> bool:
    """Whether the decision on that round's plan has been acted on. One that has not is asked for again."""
    starts = (turn.start for turn in kept if not turn.start.scope)
    if not any(start.part in ("lead", "plan") and start.round == number for start in starts):
        return False
    is_rejected = number in state.decisions and state.decisions[number].decision == "reject"
    has_begun = any(not turn.start.refused for turn in state.tasks_of(number).values())
    return is_rejected or has_begun or any(scope.startswith(f"{TASK}/{number}/") and steps[scope] for scope in steps)


def _renamed(log: Sequence[LogEvent], kept: Sequence[TurnState], plans: set[int], run_id: str) -> list[LogEvent]:
    new_ids = {(turn.start.turn_id, turn.start.attempt): f"{run_id}-{number}" for number, turn in enumerate(kept, 1)}
    renamed: list[LogEvent] = []
    for event in log:
        changes: dict[str, Any] = {"at": events.now()}
        is_of_used_plan = isinstance(event, events.PlanProposed | events.PlanDecided) and event.round in plans
        if is_of_used_plan or isinstance(event, events.MessageReceived):
            renamed.append(event.model_copy(update=changes))
        elif isinstance(event, events.TurnEvent) and (turn_id := new_ids.get((event.turn_id, event.attempt))):
            changes |= {"turn_id": turn_id, "attempt": 1}
            if isinstance(event, events.TurnStarted):
                parents = (new for (old, _), new in new_ids.items() if old == event.parent)
                changes |= {"reused": True, "parent": next(parents, None)}
            elif isinstance(event, events.TurnEnd):
                renamed += [events.TurnDelta(**changes, agent=event.agent, text=event.text)] if event.text else []
                changes["usage"] = TurnUsage()
            renamed.append(event.model_copy(update=changes))
    return renamed


def _steps_to_replay(
    state: RunState, steps: Steps, kept: Sequence[TurnState], plans: set[int], own_threads: bool
) -> dict[tuple[str, str], Step]:
    done = {turn.start.key for turn in kept}
    replanned = tuple(f"{TASK}/{number}/" for number in state.plans.keys() - plans)
    # These leaders' replies are what failed the run. Their threads have them, with any tool calls that they made.
    to_blame = {
        turn.start.key
        for turn in state.turns.values()
        if turn.start.leads and not (isinstance(turn.end, TurnFailed) and turn.end.error != InvalidDispatch.phrase)
    }
    origins = {turn.start.key: turn.start.turn_id for turn in state.turns.values() if own_threads}
    carried: dict[tuple[str, str], Step] = {
        (scope, "origin"): each for scope, each in (origins | {RUN: state.started.run_id}).items()
    }
    for scope, of_turn in steps.items():
        for name, step in of_turn.items():
            is_of_an_attempt = scope != RUN and isinstance(step, Spending | Outage)
            if name == "origin" or not (is_of_an_attempt or scope in to_blame):
                carried[scope, name] = step
    return {key: step for key, step in carried.items() if key[0] not in done and not key[0].startswith(replanned)}
