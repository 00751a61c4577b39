"""A graph of tasks, and how each can end."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from graphlib import CycleError, TopologicalSorter
from typing import Any

from muster.exceptions import PlanValidationError
from muster.validation import split_commas


class TaskStatus(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCESS = "success"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


@dataclass(init=False)
class Task:
    """One task of a `TaskPlan`. It runs once the tasks in `depends_on` have succeeded."""

    id: str
    description: str
    agent: str | None
    depends_on: list[str]
    required_capabilities: list[str]
    timeout: float | None
    status: TaskStatus

    def __init__(
        self,
        id: str,  # noqa: A002
        description: str,
        agent: str | None = None,
        depends_on: Iterable[str] = (),
        required_capabilities: Iterable[str] = (),
        timeout: float | None = None,
    ) -> None:
        self.id = id
        self.description = description
        self.agent = agent
        self.depends_on = list(split_commas(depends_on))
        self.required_capabilities = list(split_commas(required_capabilities))
        self.timeout = timeout
        self.status = TaskStatus.PENDING

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"status": self.status.value}


@dataclass
class TaskResult:
    task_id: str
    status: TaskStatus
    output: Any = None
    error: str | None = None
    agent: str | None = None
    duration_ms: float = 0.0

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that are not None."""
        shown = vars(self) | {"status": TaskStatus(self.status).value, "duration_ms": round(self.duration_ms, 1)}
        return {name: value for name, value in shown.items() if value is not None}


class TaskPlan:
    """A valid graph of tasks.

    An empty or duplicate id, an empty description, an unknown dependency or a cycle raises `PlanError`.
    """

    def __init__(self, tasks: Iterable[Task]) -> None:
        self.tasks = list(tasks)
        self._by_id: dict[str, Task] = {}
        for task in self.tasks:
            if not str(task.id or "").strip():
                raise PlanValidationError("A task has an empty id.")
            if task.id in self._by_id:
                raise PlanValidationError(f"The plan has a duplicate task id, {task.id!r}.")
            if not (task.description or "").strip():
                raise PlanValidationError(f"Task {task.id!r} has an empty description.")
            self._by_id[task.id] = task
        for task in self.tasks:
            if unknown := [needed for needed in task.depends_on if needed not in self._by_id]:
                raise PlanValidationError(f"Task {task.id!r} has an unknown dependency, {unknown[0]!r}.")
        if cycle := find_cycle(self.tasks):
            raise PlanValidationError(f"The dependencies form a cycle: {' -> '.join(map(str, cycle))}.")

    def get(self, task_id: str) -> Task | None:
        return self._by_id.get(task_id)

    def __iter__(self) -> Iterator[Task]:
        return iter(self.tasks)

    def __len__(self) -> int:
        return len(self.tasks)


def graph_of(tasks: Iterable[Task]) -> TopologicalSorter[str]:
    """Return a prepared sorter of the tasks' ids. Raises `CycleError`."""
    graph = TopologicalSorter({task.id: task.depends_on for task in tasks})
    graph.prepare()
    return graph


def find_cycle(tasks: Iterable[Task]) -> list[str]:
    """Return the ids along one dependency cycle, or an empty list."""
    try:
        graph_of(tasks)
    except CycleError as error:
        return list(error.args[1])
    return []
