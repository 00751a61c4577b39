"""Checks a decision against the plan that waits for it."""

from collections.abc import Sequence

from app.errors import BadRequest, Conflict
from app.runs.requests import Decision, EditedTask
from muster.exceptions import PlanValidationError
from muster.run.events import PlanDecided
from muster.run.state import RunState
from muster.run.views import PlannedTask
from muster.strategies.leader import LEADER
from muster.strategies.supervisor import as_planned, as_task_plan
from muster.teams.dispatch.payload import specialist_named


class NotWaiting(Conflict):
    phrase = "not waiting"


def decided(state: RunState, decision: Decision, most_tasks: int) -> PlanDecided:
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
        round=plan.round, decision=decision.decision, dispatches=tasks, feedback=feedback, warnings=decision.warnings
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
