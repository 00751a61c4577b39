"""Sessions: each caller's own, and stored."""

import time
from typing import Any

from app.agents.resolver import AgentResolver, Workspace
from app.errors import BadRequest, NotFound
from app.settings import Limits
from app.store import sessions
from app.store import sessions as stored
from app.store.connection import Connection
from app.store.database import Database


class SessionService:
    def __init__(self, limits: Limits, database: Database, agents: AgentResolver) -> None:
        self._agents = agents
        self._limits = limits
        self._database = database

    async def enter(self, owner: str, session_id: str | None) -> Workspace:
        """A session is made on first use."""
        if session_id is None:
            return await self._agents.shared_workspace(owner)

        def enter(db: Connection) -> Workspace:
            scope = stored.enter(db, owner, session_id, self._idle_since(), self._limits.sessions_per_caller)
            return Workspace(owner, session_id, scope, sessions.read_registrations(db, scope))

        return await self._database.write_on([owner], enter)

    async def count(self, owner: str | None) -> int:
        """Of one caller, or of all."""
        return len(await self._database.read(stored.live, self._idle_since(), owner=owner))

    async def stats(self) -> dict[str, Any]:
        await self.clean_up()
        shown = ("owner", "created_at", "last_active", "messages")
        rows = await self._database.read(stored.live, self._idle_since())
        return {
            "count": len(rows),
            "ttl": self._limits.session_seconds,
            "max_sessions": self._limits.sessions_per_caller,
            "sessions": [{"session_id": row.id} | {key: getattr(row, key) for key in shown} for row in rows],
        }

    async def clean_up(self) -> list[str]:
        """Remove those that have expired, and give their ids."""
        return await self._database.write_on((), stored.remove_expired, self._idle_since())

    async def delete(self, session_id: str, owner: str | None) -> None:
        def delete(db: Connection) -> None:
            rows = stored.live(db, self._idle_since(), owner=owner, named=session_id)
            if not rows:
                raise NotFound(
                    f"There is no session {session_id!r}. GET /sessions lists them.", phrase="session not found"
                )
            if rows[1:]:
                owners = ", ".join(row.owner for row in rows[:10])
                raise BadRequest(f"Several callers have a session {session_id!r}. Add ?owner= with one of: {owners}.")
            stored.remove(db, rows)

        await self._database.write(delete)

    def _idle_since(self) -> float:
        return time.time() - self._limits.session_seconds
