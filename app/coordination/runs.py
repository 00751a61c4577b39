"""The runs of `POST /run`, which last only as long as their request, and what each leaves in the database."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from app.agents.resolver import AgentResolver, Workspace
from app.capacity import Capacity
from app.coordination.sessions import SessionService
from app.errors import TooMany, UpstreamError, public_error
from app.heartbeat import Heartbeat
from app.monitoring import log_context, metrics
from app.settings import Limits
from app.store import sessions, spending, traces
from app.store.connection import Connection
from app.store.database import Database
from app.workload import CancelScope, Interrupted, Workload, every
from muster import telemetry
from muster.coordinator import adapter
from muster.observability import Trace
from muster.run.journal import MemoryJournal
from muster.strategies.execution import CANCELLED, Execution
from muster.validation import as_json

logger = logging.getLogger(__name__)

_TIDY_SECONDS = 60
_MAX_PARTIAL_BYTES = 128 * 1024
_SHUT_DOWN = "The server shut down before this run ended. Send it again."
_NOT_STORED = "The run's trace and memory could not be stored."


class BlockingRuns:
    def __init__(
        self,
        limits: Limits,
        database: Database,
        capacity: Capacity,
        workload: Workload,
        heartbeat: Heartbeat,
        sessions: SessionService,
        agents: AgentResolver,
    ) -> None:
        self._limits = limits
        self._database = database
        self._capacity = capacity
        self._workload = workload
        self._heartbeat = heartbeat
        self._sessions = sessions
        self._agents = agents
        self._admitted = 0
        self._under_way: dict[str, Workspace] = {}

    async def run(self, owner: str, event: adapter.Event) -> dict[str, Any]:
        """The result of a `run` event. Cancelling this ends its calls, and stores what it had done."""
        adapter.prompt_of(event)
        async with self._admission(owner):
            workspace = await self._sessions.enter(owner, adapter.session_of(event))
            coordinator = self._agents.coordinator(workspace)
            if event.get("output_schema") is None:
                execution = adapter.prepare_run(coordinator, event)
            else:  # Checking a schema takes a while.
                execution = await asyncio.to_thread(adapter.prepare_run, coordinator, event)
            await self._agents.check_length(execution.run, [execution.run.prompt], is_durable=False)
            if execution.strategy.reads_memory:
                coordinator.memory.extend(await self._database.read(sessions.read_memory, workspace.scope))
            return await self._traced(execution, workspace)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with every(self._limits.check_seconds, self._touch_sessions), every(_TIDY_SECONDS, self._tidy):
            yield

    @asynccontextmanager
    async def _admission(self, owner: str) -> AsyncIterator[None]:
        async with self._capacity.admission(owner, adapter.TOO_MANY_RUNS):
            if self._admitted >= self._limits.runs:
                detail = f"The server is at its limit of {self._limits.runs} runs. Try again shortly."
                raise TooMany(detail, retry_after=1, phrase=adapter.TOO_MANY_RUNS)
            self._admitted += 1
            cancel_scope = CancelScope()
            try:
                with self._workload.holding(lambda: cancel_scope.stop(Interrupted(_SHUT_DOWN))):
                    async with cancel_scope.stoppable():
                        yield
            finally:
                self._admitted -= 1

    async def _traced(self, execution: Execution, workspace: Workspace) -> dict[str, Any]:
        trace = execution.trace
        assert trace
        self._under_way[trace.run_id] = workspace
        log_context.add(run=trace.run_id)
        self._capacity.apply_limits(execution.context, workspace.owner, workspace.scope)
        journal = execution.context.journal = MemoryJournal()
        try:
            await self._database.write_on(
                [trace.run_id],
                traces.begin,
                workspace.owner,
                workspace.scope,
                trace.summary(),
                _details(trace),
                self._heartbeat.id,
            )
            with telemetry.run_span(trace.strategy, trace.run_id) as span:
                result = await execution.result()
                if trace.error:
                    telemetry.note_failure(span, UpstreamError.phrase)
        finally:
            if not trace.finished_at:
                trace.finish(CANCELLED)
            del self._under_way[trace.run_id]
            outcome = {None: "succeeded", CANCELLED: "cancelled"}.get(trace.error, "failed")
            metrics.run_ended(trace.run_id, trace.strategy, outcome)
            stored = await self._store(execution, journal, trace, workspace)
        if not stored:
            result["meta"].setdefault("warnings", []).append(_NOT_STORED)
        return result

    async def _store(self, execution: Execution, journal: MemoryJournal, trace: Trace, workspace: Workspace) -> bool:
        """A result is paid for, so it is worth returning also where this fails."""
        run = execution.run

        def store(db: Connection) -> None:
            traces.end(db, trace.summary(), _details(trace))
            if workspace.touch(db):
                sessions.add_to_memory(db, workspace.scope, run.said, run.transcript.capacity, run.transcript.max_chars)
                spending.add_agent_totals(db, workspace.team_scope, journal.state)
            spending.add(db, workspace.owner, journal.charges)

        try:
            await self._database.write_on([trace.run_id, workspace.scope], store)
        except Exception as error:
            logger.error("Run %s was not stored: %s", trace.run_id, public_error(error))
            return False
        return True

    async def _touch_sessions(self) -> None:
        """A session is not idle while it has a run."""
        if scopes := {workspace.scope for workspace in self._under_way.values() if workspace.session_id}:
            await self._database.write_on(scopes, sessions.touch, scopes)

    async def _tidy(self) -> None:
        await self._sessions.clean_up()
        await self._database.write_on(
            (), traces.prune, self._limits.traces, time.time() - self._limits.trace_days * 86_400
        )


def _details(trace: Trace) -> str:
    """Traces are many, and a stopped run's caller has been sent its work."""
    details = trace.details()
    if len(as_json(trace.partial)) > _MAX_PARTIAL_BYTES:
        details |= {"partial": None}
    return as_json(details).decode()
