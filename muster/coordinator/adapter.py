"""`DeepseekAdapter`, and the reading of the untrusted events that a harness, an HTTP client or an MCP host sends."""

import asyncio
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from muster.agents.builder import AgentBuilder
from muster.concurrency import run_blocking
from muster.context import truncate
from muster.coordinator import registration
from muster.coordinator.coordinator import AgentCoordinator
from muster.exceptions import ConfigError, EventError
from muster.history import HistoryWriter, RunHistory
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

_GATE_POLL_SECONDS = 0.01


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


class SessionProvider(Protocol):
    def get_or_create(self, session_id: str) -> AgentCoordinator: ...


class DeepseekAdapter:
    """With a `registry`, an event that has a `session_id` goes to that session's coordinator.

    `allowed_hosts` are those that a registered agent may call, besides the providers' own.
    """

    def __init__(
        self,
        coordinator: AgentCoordinator,
        registry: SessionProvider | None = None,
        history: RunHistory | None = None,
        history_prompt_limit: int | None = None,
        history_final_limit: int | None = None,
        max_concurrent_runs: int = 2000,
        run_gate_timeout: float = 1.0,
        *,
        allowed_hosts: Iterable[str] = (),
    ) -> None:
        self.coordinator = coordinator
        self.registry = registry
        self.history = history
        self.history_prompt_limit = history_prompt_limit
        self.history_final_limit = history_final_limit
        self.run_gate_timeout = run_gate_timeout
        self._gate = threading.Semaphore(max_concurrent_runs)
        self._registrar = registration.Registrar(AgentBuilder(), allowed_hosts)

    async def ahandle_harness_event(self, event: Event) -> dict[str, Any]:
        """The reply, which is `{"error": ...}` for an event that cannot be acted on. What a run raises is raised."""
        try:
            match type_of(event):
                case "run":
                    return await self._run(event)
                case "agents":
                    return {"agents": [agent.describe() for agent in self._coordinator_for(event).agents]}
                case "status":
                    coordinator = self._coordinator_for(event)
                    return status_of(coordinator, len(coordinator.runs))
                case "register":
                    return self._register(event)
                case _:
                    return await self._history_writer().latest(history_limit(event))
        except EventError as error:
            return {"error": error.phrase}

    def handle_harness_event(self, event: Event) -> dict[str, Any]:
        """`ahandle_harness_event`, blocking."""
        return run_blocking(lambda: self.ahandle_harness_event(event))

    async def _run(self, event: Event) -> dict[str, Any]:
        prompt_of(event)
        await self._enter_gate()
        try:
            result = await prepare_run(self._coordinator_for(event), event).result()
        finally:
            self._gate.release()
        await self._history_writer().add(result, session_of(event))
        return result

    async def _enter_gate(self) -> None:
        # Callers may be on different event loops, and a wait in a thread could not be cancelled.
        until = time.monotonic() + self.run_gate_timeout
        while not self._gate.acquire(blocking=False):
            if time.monotonic() >= until:
                raise EventError(TOO_MANY_RUNS, "Try again shortly.")
            await asyncio.sleep(_GATE_POLL_SECONDS)

    def _register(self, event: Event) -> dict[str, Any]:
        coordinator = self._coordinator_for(event)
        try:
            agents = self._registrar.build(registration.entries_of(event), coordinator.get_agent)
        except ConfigError as error:
            raise registration.invalid(str(error)) from None
        names = list(dict.fromkeys(agent.name for agent in agents))
        registration.check_size({*coordinator.agent_names, *names}, coordinator.limits.team_agents)
        for agent in agents:
            coordinator.register_agent(agent)
        return {"registered": names}

    def _coordinator_for(self, event: Event) -> AgentCoordinator:
        session_id = session_of(event)
        if session_id is None or self.registry is None:
            return self.coordinator
        return self.registry.get_or_create(session_id)

    def _history_writer(self) -> HistoryWriter:
        return HistoryWriter(self.history, self.history_prompt_limit, self.history_final_limit)
