"""A supervisor plans, workers do the tasks as a graph, and the supervisor reports."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from muster import observability
from muster.agents.agent import Agent
from muster.context import keep_end
from muster.exceptions import StrategyError
from muster.run.budget import RunLimits
from muster.run.context import Response
from muster.run.events import TASK
from muster.run.views import PlannedTask
from muster.runtime.scheduler import Schedule, result_of
from muster.runtime.task import Task, TaskPlan, TaskResult, TaskStatus
from muster.strategies.strategy import Names, Run, Strategy, Verdict, check_names, chosen
from muster.supervisor import CUT_OFF, parse_plan
from muster.teams.notices import FEEDBACK

# Scripted supervisors tell the two requests apart by the word JSON, which only the first may have.
_PLAN = """Split the request above into tasks for these workers:
{workers}

A task is given the results of the tasks whose ids it lists in depends_on. The others run at the same time. Each \
task's agent is one of the workers listed; or leave agent out, and list required_capabilities. Use as few tasks as \
will do: one to three is usual.

Reply with JSON only, in this form:
{{"tasks": [{{"id": "t1", "description": "<what to do>", "agent": "<worker>", "depends_on": []}}]}}"""
_REJECTED = "The user rejected this plan, so make another:\n{tasks}\n\n"
_REPORT = "These are the results of your workers. From them, write the final answer to the request at the top."


class Supervisor(Strategy):
    name = "supervisor"

    supervisor: str | None = None
    workers: Names = []

    def check(self, team: Collection[str], limits: RunLimits) -> None:
        self._need(1, team)
        check_names("supervisor", [self.supervisor], team)
        check_names("workers", self.workers, team)
        if not self._cast(team)[1]:
            raise StrategyError("The strategy supervisor needs at least one worker besides the supervisor.")

    async def play(self, run: Run) -> Verdict:
        supervisor, workers = self._cast(run.team)
        rejected = ""
        for number in range(1, run.max_plans + 1):
            plan, info = await _plan(run, supervisor, workers, rejected, number)
            decided = await run.propose(number, as_planned(plan), workers)
            # The workers and the report see it there too, and not only the next plan.
            run.prompt += f"\n\n{FEEDBACK.format(feedback=decided.feedback)}" if decided.feedback else ""
            if decided.decision == "approve":
                break
            rejected += _REJECTED.format(tasks="\n".join(f"- {task.agent}: {task.description}" for task in plan))
        else:
            failure = "Every plan was rejected, and max_rounds allows no more. Start another run."
            return Verdict("", failure, stop_reason="max_rounds", error="no answer")

        if CUT_OFF in info["notes"]:
            run.warnings.append(
                f"The plan of {supervisor} was cut off or unreadable, so the whole request was one task."
            )
        if "dropped" in info:
            run.omissions.append(f"{info['dropped']} tasks of the plan were not run: see limits.plan_tasks.")
        results = await _work(run, as_task_plan(decided.dispatches), workers, info, number)

        outputs = keep_end("\n\n".join(map(_as_told, results)), run.max_chars)
        report = await run.ask(supervisor, f"{run.prompt}\n\n{outputs}\n\n{_REPORT}", part="report", final=True)
        run.record({"step": "report", "agent": supervisor, "response": report.value}, [report])
        return Verdict.by(report, "It reported on the results of its workers.")

    def _cast(self, team: Collection[str]) -> tuple[str, list[str]]:
        supervisor = chosen(self.supervisor, "supervisor", team)
        return supervisor, list(dict.fromkeys(self.workers)) or [name for name in team if name != supervisor]


def as_planned(plan: TaskPlan) -> list[PlannedTask]:
    return [
        PlannedTask(agent=str(task.agent), task=task.description, id=task.id, depends_on=tuple(task.depends_on))
        for task in plan
    ]


def as_task_plan(tasks: Iterable[PlannedTask]) -> TaskPlan:
    return TaskPlan(Task(str(each.id), each.task, each.agent, each.depends_on) for each in tasks)


async def _plan(
    run: Run, supervisor: str, workers: Sequence[str], rejected: str, number: int
) -> tuple[TaskPlan, dict[str, Any]]:
    roster = "\n".join(_introduction(run.team[name]) for name in workers)
    request = f"{run.prompt}\n\n{rejected}{_PLAN.format(workers=roster)}"
    planned = await run.ask(supervisor, request, part="plan", round=number)
    while run.missed_steering(planned):
        planned = await run.ask(supervisor, request, part="plan", round=number)
    run.record({"step": "plan", "agent": supervisor, "response": planned.value}, [planned])

    written = "" if planned.error else planned.value
    # In a thread, since a model that repeats itself can write megabytes.
    plan, info = await asyncio.to_thread(
        parse_plan, written, run.prompt, workers, run.team.get, max_tasks=run.limits.plan_tasks
    )
    if planned.error:
        info["notes"].append("the supervisor gave no plan, so the whole request is one task")
    return plan, info


async def _work(
    run: Run, plan: TaskPlan, workers: Sequence[str], info: dict[str, Any], number: int
) -> list[TaskResult]:
    responses: dict[str, Response] = {}

    async def perform(task: Task, results: Mapping[str, TaskResult]) -> TaskResult:
        inputs = (keep_end(_as_told(results[needed]), run.max_chars) for needed in task.depends_on)
        context = [{"role": "user", "content": "\n\n".join((f"The goal of the whole team: {run.prompt}", *inputs))}]
        response = await run.ask(str(task.agent), task.description, context, part=TASK, round=number, task_id=task.id)
        responses[task.id] = response
        if response.stop:
            # Not raised yet: the calls under way are paid for, and may finish.
            return TaskResult(task.id, TaskStatus.CANCELLED, error=response.error, agent=task.agent)
        return result_of(task, response.value, response.turn.duration_ms)

    results = list((await Schedule(plan, perform).run(run.limits.team_agents)).values())
    run.trace_tasks[:0] = (
        observability.Task(r.task_id, "task", "error" if r.error else "ok", r.agent) for r in results
    )
    busy = [name for name in workers if any(task.agent == name for task in plan)]
    record = {
        "step": "work",
        "subtasks": [task.description for task in plan],
        "assigned": {name: [task.description for task in plan if task.agent == name] for name in busy},
        "results": {name: _output_of(name, results) for name in busy},
        "tasks": [result.as_dict() for result in results],
        "plan_info": info,
    }
    run.record(record, [responses[task.id] for task in plan if task.id in responses])
    return results


def _introduction(worker: Agent) -> str:
    able = worker.capabilities and f"capabilities: {', '.join(sorted(worker.capabilities))}"
    about = "; ".join(part for part in (worker.description or worker.role, able) if part)
    return f"- {worker.name}: {about}" if about else f"- {worker.name}"


def _as_told(result: TaskResult) -> str:
    outcome = f"{result.status.upper()}: {result.error}" if result.error else result.output
    return f"Task {result.task_id} ({result.agent}):\n{outcome}"


def _output_of(worker: str, results: Sequence[TaskResult]) -> object:
    outputs = [str(result.output) for result in results if result.agent == worker and not result.error]
    return "\n".join(outputs) if outputs else {"error": "no successful tasks"}
