"""The coordinator's events, for the HTTP routes and the MCP tools alike."""

import asyncio
import json
import logging
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from app.agents.factory import Overrides, open_history
from app.agents.resolver import AgentResolver, Workspace
from app.auth.caller import Caller
from app.capacity import Capacity
from app.coordination.runs import BlockingRuns
from app.coordination.sessions import SessionService
from app.errors import BadRequest, Conflict, NotFound, as_gateway_errors
from app.heartbeat import Heartbeat
from app.settings import Settings
from app.store import spending
from app.store import traces as stored
from app.store.connection import Connection, Row
from app.store.database import Database
from app.store.sessions import SHARED, Registration, read_registrations, register, unregister
from app.workload import Workload
from muster import __version__
from muster.coordinator import adapter
from muster.coordinator.adapter import Event
from muster.coordinator.registration import entries_of
from muster.history import HistoryWriter
from muster.observability import local_time
from muster.security import REQUIRED_ROLE, Role

_LOST = "The process that was doing this run stopped before it ended."

logger = logging.getLogger(__name__)


class TraceReader:
    """Reads the traces of all callers, each with its `owner`."""

    def __init__(self, database: Database, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._database = database

    async def newest(self, limit: int) -> dict[str, Any]:
        return {
            "runs": list(map(self._summary, await self._database.read(stored.newest, limit, self._heartbeat.cutoff)))
        }

    async def get(self, run_id: str) -> dict[str, Any]:
        row = await self._database.read(stored.find, run_id, self._heartbeat.cutoff)
        if row is None:
            raise NotFound(f"There is no run {run_id!r}. GET /runs lists the latest.", phrase="run not found")
        return self._summary(row) | dict(json.loads(row.details))

    async def count(self, **wanted: str) -> int:
        return await self._database.read(stored.count, **wanted)

    def _summary(self, row: Row) -> dict[str, Any]:
        summary: dict[str, Any] = row.summary | {"owner": row.owner}
        if summary["status"] == "running" and not row.is_alive and not summary.get("durable"):
            return summary | {"status": "error", "error": _LOST, "finished_at": local_time(row.seen_at)}
        return summary


@dataclass(frozen=True, slots=True)
class CoordinatorService:
    """Handles the coordinator's events for an authenticated caller."""

    database: Database
    agents: AgentResolver
    sessions: SessionService
    traces: TraceReader
    runs: BlockingRuns
    history_writer: HistoryWriter
    _registering: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def handle(self, caller: Caller, event: object) -> dict[str, Any]:
        """Return the reply to an event, if the caller has the role that its action needs. Raises `GatewayError`."""
        action = event.get("type") if isinstance(event, dict) else None
        caller.require(REQUIRED_ROLE[str(action) if action in adapter.TYPES else "run"])
        if not isinstance(event, dict):
            raise BadRequest('Send an object such as {"type": "status"}.', phrase="event must be a JSON object")
        with as_gateway_errors():
            return await self._reply(caller.id, event)

    async def overview(self, caller: Caller) -> dict[str, Any]:
        """Return the shared team's health, with the caller's counts of runs and sessions.

        An operator gets everyone's.
        """
        workspace = await self.sessions.enter(caller.id, None)
        counted = await self.database.read(spending.agent_totals, workspace.team_scope)
        whose = {} if caller.role.includes(Role.OPERATOR) else {"owner": caller.id}
        names = self.agents.coordinator(workspace).agent_names
        return {
            "status": "ok",
            "version": __version__,
            "agents": [{"name": name, "health": _health(counted[name])} for name in names],
            "runs": await self.traces.count(**whose),
            "sessions": await self.sessions.count(whose.get("owner")),
        }

    async def unregister(self, caller: Caller, name: str, session_id: str | None) -> None:
        """Remove a registered agent. A configured agent that it had replaced comes back."""
        workspace = await self.sessions.enter(caller.id, session_id)
        if not await self.database.write(unregister, workspace.team_scope, name):
            raise NotFound(
                f"No agent {name!r} is registered. A configured one is removed in the config.", phrase="agent not found"
            )

    async def _reply(self, owner: str, event: Event) -> dict[str, Any]:
        match adapter.type_of(event):
            case "run":
                result = await self.runs.run(owner, event)
                await self.history_writer.add(result, adapter.session_of(event), owner=owner)
                return result
            case "agents":
                return {"agents": await self._described(await self._workspace(owner, event))}
            case "status":
                workspace = await self._workspace(owner, event)
                runs = await self.traces.count(owner=owner, scope=workspace.scope)
                return adapter.status_of(self.agents.coordinator(workspace), runs)
            case "register":
                return {"registered": await self._register(owner, event)}
            case _:
                return await self.history_writer.latest(adapter.history_limit(event))

    async def _workspace(self, owner: str, event: Event) -> Workspace:
        return await self.sessions.enter(owner, adapter.session_of(event))

    async def _described(self, workspace: Workspace) -> list[dict[str, Any]]:
        counted = await self.database.read(spending.agent_totals, workspace.team_scope)
        described = [agent.describe() for agent in self.agents.coordinator(workspace).agents]
        for each in described:
            tally = counted[each["name"]]
            each |= {"total_usage": {key: tally[key] for key in each["total_usage"]}, "cache_hits": tally["cache_hits"]}
        return described

    async def _register(self, owner: str, event: Event) -> list[str]:
        """Register all of the event's agents or none of them, and return their names."""
        entries = entries_of(event)
        async with self._registering:
            workspace = await self._workspace(owner, event)
            new = self.agents.checked(workspace, entries)
            await self.database.write(_register, workspace, new)
        return [each.name for each in new]


def _register(db: Connection, workspace: Workspace, new: list[Registration]) -> None:
    if not workspace.touch(db):
        raise Conflict("The session was deleted as these agents were being registered. Register them again.")
    register(db, workspace.team_scope, new)


def _health(tally: Counter[str]) -> dict[str, float]:
    outcomes = {key: tally[key] for key in ("ok", "errors", "timeouts")}
    calls = sum(outcomes.values())
    return {"calls": calls, **outcomes, "avg_ms": round(tally["total_ms"] / max(calls, 1), 1)}


@asynccontextmanager
async def open_coordination(
    settings: Settings,
    database: Database,
    agents: AgentResolver,
    capacity: Capacity,
    workload: Workload,
    heartbeat: Heartbeat,
    overrides: Overrides,
) -> AsyncIterator[CoordinatorService]:
    limits = settings.limits
    history = await asyncio.to_thread(open_history, settings) if overrides.history is None else overrides.history
    sessions = SessionService(limits, database, agents)
    for each in await database.read(read_registrations, SHARED):
        if agents.shared.get_agent(each.name):
            logger.warning("A registered agent takes the place of %r, until DELETE /agents/{name}.", each.name)
    runs = BlockingRuns(limits, database, capacity, workload, heartbeat, sessions, agents)
    history_writer = HistoryWriter(history, settings.history.prompt_limit, settings.history.final_limit)
    async with runs.running():
        yield CoordinatorService(database, agents, sessions, TraceReader(database, heartbeat), runs, history_writer)
