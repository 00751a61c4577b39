"""Reads the events that a harness, an HTTP client or an MCP host sends. Nothing in one is trusted."""

from collections.abc import Mapping
from typing import Any

from muster.context import truncate
from muster.coordinator.coordinator import AgentCoordinator
from muster.exceptions import EventError
from muster.strategies.choice import BY_NAME, pick_for
from muster.strategies.execution import Execution

Event = Mapping[str, Any]

TYPES = ("run", "agents", "status", "register", "history")
DEFAULT_LIMIT, MAX_LIMIT = 20, 500
TOO_MANY_RUNS = "too many concurrent runs"

MAX_SESSION_ID = 256
_RUN_OPTIONS = {"timeout", "run_timeout", "cache", "context", "output_schema"}
"""Those that an event may set. Never `files`, which names paths on this machine."""
_RUN_OPTIONS |= {name for each in BY_NAME.values() for name in each.model_fields}


def type_of(event: Event) -> str:
    if (kind := event.get("type")) not in TYPES:
        raise EventError(f"unsupported event type: {truncate(kind, 100)}", f"Set `type` to one of: {', '.join(TYPES)}.")
    return str(kind)


def session_of(event: Event) -> str | None:
    session_id = event.get("session_id")
    if session_id is None or session_id == "":
        return None
    if not isinstance(session_id, str | int) or len(str(session_id)) > MAX_SESSION_ID:
        raise EventError("invalid session_id", f"A session's id is text of up to {MAX_SESSION_ID} characters.")
    return str(session_id)


def limit_of(value: Any) -> int:
    """How many records to list."""
    try:
        return min(max(int(value), 1), MAX_LIMIT)
    except (TypeError, ValueError, OverflowError):
        return DEFAULT_LIMIT


def history_limit(event: Event) -> int:
    return limit_of(event.get("limit") or None)


def prompt_of(event: Event) -> str:
    prompt = event.get("prompt")
    if not isinstance(prompt, str | int | float) or not str(prompt).strip():
        raise EventError("missing prompt", "Give `prompt`: the text for the team to work on.")
    return str(prompt)


def prepare_run(coordinator: AgentCoordinator, event: Event) -> Execution:
    """The run that an event asks for. It can lower the coordinator's budget, and never raise it."""
    options = {name: event.get(name) for name in _RUN_OPTIONS}
    options |= {"budget": coordinator.fresh_budget(event.get("budget")), "session_id": session_of(event)}
    execution = coordinator.prepare(prompt_of(event), event.get("strategy") or None, options)
    execution.context.files.has_artifacts = False  # A reply to an event has no place for them.
    return execution


def status_of(coordinator: AgentCoordinator, runs: int) -> dict[str, Any]:
    names = coordinator.agent_names
    return {"status": "ok", "agents": names, "strategy": pick_for(names) if names else None, "runs": runs}
