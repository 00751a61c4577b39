"""`DeepseekAdapter`: a coordinator that answers events."""

import asyncio
import threading
import time
from collections.abc import Iterable
from typing import Any, Protocol

from muster.agents.builder import AgentBuilder
from muster.blocking import run_blocking
from muster.coordinator import events, registration
from muster.coordinator.coordinator import AgentCoordinator
from muster.coordinator.events import Event
from muster.exceptions import ConfigError, EventError
from muster.history import HistoryWriter, RunHistory

_GATE_POLL_SECONDS = 0.01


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
            match events.type_of(event):
                case "run":
                    return await self._run(event)
                case "agents":
                    return {"agents": [agent.describe() for agent in self._coordinator_for(event).agents]}
                case "status":
                    coordinator = self._coordinator_for(event)
                    return events.status_of(coordinator, len(coordinator.runs))
                case "register":
                    return self._register(event)
                case _:
                    return await self._history_writer().latest(events.history_limit(event))
        except EventError as error:
            return {"error": error.phrase}

    def handle_harness_event(self, event: Event) -> dict[str, Any]:
        """`ahandle_harness_event`, blocking."""
        return run_blocking(lambda: self.ahandle_harness_event(event))

    async def _run(self, event: Event) -> dict[str, Any]:
        events.prompt_of(event)
        await self._enter_gate()
        try:
            result = await events.prepare_run(self._coordinator_for(event), event).result()
        finally:
            self._gate.release()
        await self._history_writer().add(result, events.session_of(event))
        return result

    async def _enter_gate(self) -> None:
        # Callers may be on different event loops, and a wait in a thread could not be cancelled.
        until = time.monotonic() + self.run_gate_timeout
        while not self._gate.acquire(blocking=False):
            if time.monotonic() >= until:
                raise EventError(events.TOO_MANY_RUNS, "Try again shortly.")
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
        session_id = events.session_of(event)
        if session_id is None or self.registry is None:
            return self.coordinator
        return self.registry.get_or_create(session_id)

    def _history_writer(self) -> HistoryWriter:
        return HistoryWriter(self.history, self.history_prompt_limit, self.history_final_limit)
