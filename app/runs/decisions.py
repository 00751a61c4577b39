"""Checks a decision against the plan, the tool call or the question that waits for it."""

from collections.abc import Sequence
from typing import Any

from app.errors import BadRequest, Conflict
from app.runs.requests import Decision, EditedTask, PendingDecision
from muster.exceptions import PlanValidationError
from muster.run.events import InputReceived, PlanDecided
from muster.run.state import RunState
from muster.run.views import Pending, PlannedTask
from muster.strategies.leader import LEADER
from muster.strategies.supervisor import as_planned, as_task_plan
from muster.teams.dispatch import specialist_named
from muster.validation import read_json, validated


class NotWaiting(Conflict):
    phrase = "not waiting"


_YES = ("y", "yes", "yes please", "ok", "okay", "approve")
_NO = ("n", "no", "no thanks", "reject")
_TAKES = {
    "tool": ({"decision", "arguments"}, 'Send {"decision": "approve"}, with `arguments` to edit them, or "reject".'),
    "question": ({"decision", "answer"}, 'Send {"answer": "..."}, or {"decision": "reject"} to give none.'),
    "client_tool": ({"decision", "result"}, 'Send {"result": ...}, or {"decision": "reject"} to give none.'),
    "plan": (
        {"decision", "dispatches", "round"},
        'Send {"decision": "approve"}, with `dispatches` to edit, or "reject".',
    ),
}


def check_fits(entry: Pending, body: PendingDecision) -> None:
    """Ignoring a field of another kind could approve what its sender had meant to change."""
    fields, remedy = _TAKES[entry.kind]
    given = {"question": body.answer, "client_tool": body.result}
    is_clear = (
        (body.decision == "reject") == (given[entry.kind] is None) if entry.kind in given else bool(body.decision)
    )
    if body.model_fields_set - fields - {"feedback"} or not is_clear:
        raise BadRequest(f"This entry is a {entry.kind.replace('tool', 'tool call').replace('_', ' ')}. {remedy}")
    if body.decision == "reject" and body.arguments is not None:
        raise BadRequest("A rejection makes no call. Approve with those arguments, or reject without.")


def parse_typed_decision(entry: Pending, typed: str) -> PendingDecision:
    """Read a reply that a person has typed. Only a plain yes approves. Raises `BadRequest`."""
    return validated(PendingDecision, _meaning(entry, typed.strip()), BadRequest)


def _meaning(entry: Pending, typed: str) -> dict[str, Any]:
    if entry.kind == "client_tool":
        return {"result": typed}
    if entry.kind == "question":
        by_number = {str(number): option for number, option in enumerate(entry.options, 1)}
        return {"answer": typed if typed in entry.options else by_number.get(typed, typed)}
    if entry.kind == "tool" and typed.startswith("{"):
        try:
            return {"decision": "approve", "arguments": read_json(typed.encode())}
        except ValueError as error:
            raise BadRequest(f"That is not JSON: {error}.") from None
    word = typed.lower().rstrip(".!").replace(",", "")
    return {"decision": "approve"} if word in _YES else {"decision": "reject", "feedback": "" if word in _NO else typed}


def decide_request(entry: Pending, body: PendingDecision, by: str) -> InputReceived:
    given = {"feedback": body.feedback.strip() or None, "answer": body.answer and body.answer.strip()}
    edited = {} if body.arguments is None else {"arguments": body.arguments}
    outcome = "answer" if body.answer or body.result is not None else str(body.decision)
    decided = entry.decided(outcome, by, result=body.result, **given | edited)
    return InputReceived(**vars(decided), warnings=body.warnings)


def decide_plan(state: RunState, decision: Decision, most_tasks: int, by: str) -> PlanDecided:
    plan = state.plans[len(state.plans)]
    if decision.round not in (None, plan.round):
        raise NotWaiting(f"The plan that waits is that of round {plan.round}. Read the run again.")
    tasks = plan.dispatches if decision.decision == "approve" else []
    if decision.dispatches:
        if len(decision.dispatches) > most_tasks:
            raise BadRequest(f"A plan has at most {most_tasks} tasks. Send fewer, or raise limits.plan_tasks.")
        tasks = [_checked(task, plan.agents) for task in decision.dispatches]
        tasks = _without_order(tasks) if state.started.strategy == LEADER else _in_order(tasks)
    feedback = decision.feedback.strip() or None
    return PlanDecided(
        round=plan.round,
        decision=decision.decision,
        dispatches=tasks,
        feedback=feedback,
        warnings=decision.warnings,
        decided_by=by,
    )


def _checked(task: EditedTask, agents: Sequence[str]) -> PlannedTask:
    if (agent := specialist_named(task.agent, agents)) is None:
        detail = f"{task.agent!r} takes no tasks in this run. Use one of: {', '.join(agents)}."
        raise BadRequest(detail, phrase="unknown agents")
    return PlannedTask(agent=agent, task=task.task.strip(), id=task.id, depends_on=tuple(task.depends_on))


def _without_order(tasks: Sequence[PlannedTask]) -> list[PlannedTask]:
    if any(task.depends_on for task in tasks):
        raise BadRequest("A leader's tasks are done at the same time. Leave depends_on out.")
    return [PlannedTask(agent=task.agent, task=task.task) for task in tasks]


def _in_order(tasks: Sequence[PlannedTask]) -> list[PlannedTask]:
    named = [task.model_copy(update={"id": task.id or f"added-{place}"}) for place, task in enumerate(tasks, 1)]
    try:
        return as_planned(as_task_plan(named))
    except PlanValidationError as error:
        raise BadRequest(str(error)) from None
