"""Runs a graph of tasks, each as soon as those that it depends on have succeeded."""

import asyncio
import heapq
import logging
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from muster.concurrency import call_either, run_blocking
from muster.exceptions import BudgetExceeded, error_in
from muster.run.budget import TIMEOUT, RunLimits, with_timeout, within
from muster.runtime.task import Task, TaskPlan, TaskResult, TaskStatus, graph_of
from muster.security import error_text

logger = logging.getLogger(__name__)

Perform = Callable[[Task, Mapping[str, TaskResult]], Coroutine[Any, Any, TaskResult]]
"""Does a task, given the results so far."""
OnEvent = Callable[[Task, TaskResult], object]

_AT_ONCE = RunLimits().team_agents


class Schedule:
    """One pass over a plan. Of the tasks that are ready, those that come first in the plan start first."""

    def __init__(self, plan: TaskPlan, perform: Perform, on_event: OnEvent | None = None) -> None:
        self._plan = plan
        self._perform = perform
        self._on_event = on_event
        self._graph = graph_of(plan)
        self._places = {task.id: place for place, task in enumerate(plan)}
        self._ready: list[int] = []
        self._running: dict[asyncio.Task[TaskResult], Task] = {}
        self._results: dict[str, TaskResult] = {}

    @property
    def results(self) -> dict[str, TaskResult]:
        """Of the tasks that have ended, in plan order."""
        return {task.id: self._results[task.id] for task in self._plan if task.id in self._results}

    async def run(self, at_once: int) -> dict[str, TaskResult]:
        """Whatever `perform` raises is raised here, after the tasks that are left have been cancelled."""
        try:
            while self._graph.is_active():
                await self._start_ready(at_once)
                if self._running:
                    done, _ = await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
                    # Failures come last, so that none takes with it a result that is already there.
                    for future in sorted((f for f in self._running if f in done), key=lambda f: bool(f.exception())):
                        await self._end(self._running.pop(future), future.result())
        finally:
            await self._cancel_rest()
        return self.results

    async def _start_ready(self, at_once: int) -> None:
        for task_id in self._graph.get_ready():
            heapq.heappush(self._ready, self._places[task_id])
        while self._ready and len(self._running) < at_once:
            task = self._plan.tasks[heapq.heappop(self._ready)]
            if missing := [each for each in task.depends_on if self._results[each].status != TaskStatus.SUCCESS]:
                why = f"its dependency {missing[0]} did not succeed"
                stopped = any(self._results[each].status == TaskStatus.CANCELLED for each in missing)
                status = TaskStatus.CANCELLED if stopped else TaskStatus.SKIPPED
                await self._end(task, TaskResult(task.id, status, error=why, agent=task.agent))
            else:
                task.status = TaskStatus.RUNNING
                self._running[asyncio.create_task(self._perform(task, self._results))] = task

    async def _end(self, task: Task, result: TaskResult) -> None:
        self._graph.done(task.id)
        await self._report(task, result)

    async def _report(self, task: Task, result: TaskResult) -> None:
        task.status, self._results[task.id] = result.status, result
        if self._on_event:
            try:
                await call_either(self._on_event, task, result)
            except Exception:
                logger.exception("on_event failed for task %r", task.id)

    async def _cancel_rest(self) -> None:
        for future in self._running:
            future.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        for task in self._plan:
            if task.id not in self._results:
                await self._report(task, TaskResult(task.id, TaskStatus.CANCELLED, error="cancelled", agent=task.agent))


class TaskScheduler:
    """Runs plans through `run_task(task)`, a plain or an async function.

    `default_timeout` is in seconds, for a task with none of its own. `deadline` is a value of `time.monotonic()`.
    """

    def __init__(
        self,
        run_task: Callable[[Task], Any],
        default_timeout: float | None = None,
        deadline: float | None = None,
        *,
        max_concurrency: int = _AT_ONCE,
    ) -> None:
        self.run_task = run_task
        self.default_timeout = default_timeout
        self.deadline = deadline
        self.max_concurrency = max(max_concurrency, 1)

    async def aexecute(self, plan: TaskPlan, on_event: OnEvent | None = None) -> dict[str, TaskResult]:
        """Each task's result by its id. `on_event(task, result)` is called once for each, as it ends.

        `BudgetExceeded` from a task, or the deadline, cancels the rest and is raised, with the results in `partial`.
        """
        schedule = Schedule(plan, self._perform, on_event)
        try:
            return await schedule.run(self.max_concurrency)
        except BudgetExceeded as error:
            error.partial = [result.as_dict() for result in schedule.results.values()]
            raise

    def execute(self, plan: TaskPlan, on_event: OnEvent | None = None) -> dict[str, TaskResult]:
        """`aexecute`, blocking."""
        return run_blocking(lambda: self.aexecute(plan, on_event))

    async def _perform(self, task: Task, _results: Mapping[str, TaskResult]) -> TaskResult:
        started = time.monotonic()
        seconds = self.default_timeout if task.timeout is None else task.timeout
        async with within(None if self.deadline is None else self.deadline - started):
            try:
                outcome = await with_timeout(lambda: call_either(self.run_task, task), seconds)
            except BudgetExceeded:
                raise
            except Exception as error:
                outcome = {"error": error_text(error)}
        if isinstance(outcome, TaskResult):
            return outcome
        return result_of(task, outcome, (time.monotonic() - started) * 1000)


def result_of(task: Task, outcome: object, duration_ms: float) -> TaskResult:
    if error := error_in(outcome):
        status = TaskStatus.TIMEOUT if error == TIMEOUT else TaskStatus.FAILED
        return TaskResult(task.id, status, error=error, agent=task.agent, duration_ms=duration_ms)
    return TaskResult(task.id, TaskStatus.SUCCESS, outcome, agent=task.agent, duration_ms=duration_ms)
