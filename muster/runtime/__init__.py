"""What every strategy runs on: agent calls, budgets, and task graphs with their scheduler."""

from muster.runtime.budget import BudgetManager
from muster.runtime.limits import RunLimits
from muster.runtime.scheduler import TaskScheduler
from muster.runtime.task import Task, TaskPlan, TaskResult, TaskStatus

__all__ = ["BudgetManager", "RunLimits", "Task", "TaskPlan", "TaskResult", "TaskScheduler", "TaskStatus"]
