import asyncio
import json
import threading
import time

import pytest

from muster import BudgetExceeded, PlanError, RunTimeout, TaskError
from muster.runtime import Task, TaskPlan, TaskResult, TaskScheduler, TaskStatus
from tests.support import clock
from tests.support.teams import never, too_slow


def plan_of(**needs):
    return TaskPlan(Task(name, f"Do {name}", depends_on=list(needed)) for name, needed in needs.items())


@pytest.mark.parametrize(
    ("tasks", "said"),
    [
        ([Task("a", "x"), Task("a", "y")], "duplicate"),
        ([Task("", "x")], "empty id"),
        ([Task("a", " ")], "description"),
        ([Task("a", "x", depends_on=["b"])], "unknown dependency"),
        ([Task("a", "x", depends_on=["a"])], "cycle"),
        ([Task("a", "x", depends_on=["b"]), Task("b", "x", depends_on=["a"])], "cycle"),
    ],
)
def test_a_plan_that_cannot_run_is_refused(tasks, said):
    with pytest.raises(PlanError, match=said):
        TaskPlan(tasks)


def test_a_plan_is_a_collection_and_may_be_empty():
    plan = plan_of(a="", b="a")
    assert (len(plan), list(plan), plan.get("b").depends_on, plan.get("z")) == (2, plan.tasks, ["a"], None)
    assert TaskScheduler(str).execute(TaskPlan([])) == {}


def test_a_result_as_json():
    assert json.dumps(TaskResult("a", TaskStatus.SKIPPED, duration_ms=1.26).as_dict()) == (
        '{"task_id": "a", "status": "skipped", "duration_ms": 1.3}'
    )
    assert list(TaskStatus) == ["pending", "running", "success", "failed", "timeout", "cancelled", "skipped"]


def test_independent_tasks_run_at_once_and_the_others_after_them():
    together, order = threading.Barrier(2, timeout=30), []

    def run_task(task):
        if not task.depends_on:
            together.wait()
        order.append(task.id)

    results = TaskScheduler(run_task).execute(plan_of(c="ab", a="", b=""))
    assert (order[2], list(results), {result.status for result in results.values()}) == ("c", [*"cab"], {"success"})


async def test_a_task_does_not_wait_for_one_that_it_does_not_need():
    chain_done = asyncio.Event()

    async def run_task(task):
        return await chain_done.wait() if task.id == "a" else task.id == "c" and chain_done.set()

    results = await TaskScheduler(run_task, 30).aexecute(plan_of(a="", b="", c="b"))
    assert results["a"].status == "success"


async def test_the_pool_is_bounded_and_waiting_for_it_is_no_timeout():
    running = []

    async def run_task(task):
        running.append(task)
        await clock.fly(1)
        return len(running), running.remove(task)

    plan = TaskPlan(Task(str(number), "x") for number in range(60))
    results = await TaskScheduler(run_task, clock.LIMIT, max_concurrency=2).aexecute(plan)
    assert {result.output[0] for result in results.values()} <= {1, 2}


def test_each_outcome_has_its_status_and_one_event():
    own, stuck, events = TaskResult("own", TaskStatus.SUCCESS, "as is"), threading.Event(), []
    outcomes = {"own": own, "none": None, "said": {"error": "timeout"}, "dict": {"error": "boom"}}

    def run_task(task):
        if task.id == "raised":
            raise TaskError("raised")
        return stuck.wait() if task.id == "slow" else outcomes[task.id]

    plan = plan_of(**dict.fromkeys([*outcomes, "raised", "slow"], ""), child=["slow", "own"], grandchild=["child"])
    plan.get("slow").timeout = 0.05
    results = TaskScheduler(run_task, 30).execute(plan, lambda task, result: events.append((task.id, result.status)))
    stuck.set()
    statuses = ["success", "success", "timeout", "failed", "failed", "timeout", "skipped", "skipped"]
    assert [result.status for result in results.values()] == statuses == [task.status for task in plan]
    assert sorted(events) == sorted(zip(results, statuses, strict=True))
    assert (results["own"], results["dict"].error, results["raised"].error) == (own, "boom", "raised")


@pytest.mark.parametrize("error", [BudgetExceeded, RunTimeout])
async def test_a_spent_budget_or_the_deadline_cancels_the_rest(error):
    events = {}

    async def run_task(task):
        if task.id == "b" and error is BudgetExceeded:
            raise BudgetExceeded("spent")
        return task.id == "a" or await (too_slow if task.id == "b" else never)(task)

    scheduler = TaskScheduler(run_task, None, time.monotonic() + clock.LIMIT)
    with pytest.raises(error) as raised:
        await scheduler.aexecute(plan_of(a="", b="a", c="", d="c"), lambda task, r: events.update({task.id: r.status}))
    assert events == {"a": "success"} | dict.fromkeys("bcd", "cancelled")
    assert raised.value.partial[0]["output"] is True
