"""Reads the stored traces."""

import json
from typing import Any

from app.errors import NotFound
from app.heartbeat import Heartbeat
from app.store import traces as stored
from app.store.connection import Row
from app.store.database import Database
from muster.observability import local_time

_LOST = "The process that was doing this run stopped before it ended."


class TraceReader:
    """Of every caller, each with its `owner`."""

    def __init__(self, database: Database, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._database = database

    async def newest(self, limit: int) -> dict[str, Any]:
        return {
            "runs": list(map(self._summary, await self._database.read(stored.newest, limit, self._heartbeat.since)))
        }

    async def get(self, run_id: str) -> dict[str, Any]:
        row = await self._database.read(stored.find, run_id, self._heartbeat.since)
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
