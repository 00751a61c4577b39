"""Task graphs with their scheduler, and the released names of budgets and events."""

from muster.run.budget import BudgetManager, RunLimits
from muster.runtime.scheduler import TaskScheduler
from muster.runtime.task import Task, TaskPlan, TaskResult, TaskStatus

__all__ = ["BudgetManager", "RunLimits", "Task", "TaskPlan", "TaskResult", "TaskScheduler", "TaskStatus"]
