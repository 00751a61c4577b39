"""Muster's exceptions. Every message is safe to show to a caller."""

from collections.abc import Mapping, Sequence
from typing import Any


class DSMAError(Exception):
    """The base of every error that Muster raises on purpose."""


class ConfigError(DSMAError, ValueError):
    """A config, a skill file or an agent's options cannot be used as they are."""


class StrategyError(DSMAError, ValueError):
    """A run cannot start: its strategy is unknown, it has too few agents, or an option is wrong."""


class AgentNotFound(DSMAError, ValueError):
    """A named agent is not registered."""


class PlanError(DSMAError, ValueError):
    """Tasks do not form a graph that can be run."""


class PlanValidationError(PlanError):
    """The kind of `PlanError` that `TaskPlan` raises."""


class EventError(DSMAError, ValueError):
    """An event cannot be acted on. `phrase` is the reply's `error`, and the message gives the remedy."""

    def __init__(self, phrase: str, detail: str) -> None:
        super().__init__(detail)
        self.phrase = phrase


class NoAgents(DSMAError, RuntimeError):
    """A coordinator was asked to run with nobody registered."""


class AgentError(DSMAError, RuntimeError):
    """An agent could not answer."""


class ProviderError(DSMAError, RuntimeError):
    """A model call failed, after whatever retries it was allowed."""


class TaskError(DSMAError, RuntimeError):
    """An error for a task of a graph to raise. The scheduler reports it in that task's result."""


class BudgetExceeded(DSMAError, RuntimeError):
    """A limit is used up."""

    limit: str | None = None
    """The name of that limit, such as `max_calls`."""
    partial: Sequence[Mapping[str, Any]] = ()
    """The records that the run had finished, as its `rounds` would have held them."""
    meta: Mapping[str, Any] | None = None
    """The stopped run's `meta`, with what it spent."""


class RunTimeout(BudgetExceeded, TimeoutError):
    """The deadline of the whole run has passed."""

    limit = "max_seconds"


class SessionNotFound(DSMAError, KeyError):
    """No live session has that id."""


def error_in(value: object) -> str | None:
    """Return the error of a handler that failed by returning a dict with an `error` key."""
    return (str(value["error"]) or "error") if isinstance(value, dict) and "error" in value else None
