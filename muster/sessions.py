"""A coordinator for each session, kept in memory."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from muster.coordinator import AgentCoordinator
from muster.exceptions import SessionNotFound


@dataclass(slots=True)
class _Session:
    coordinator: AgentCoordinator
    created_at: float
    last_active: float


class SessionManager:
    """A thread-safe set of sessions, each with a coordinator that `factory()` makes.

    A session ends after `ttl` idle seconds, or when it is the least recently active and there are more than
    `max_sessions`. None turns a limit off.
    """

    def __init__(
        self,
        factory: Callable[[], AgentCoordinator] | None = None,
        ttl: float | None = 900.0,
        max_sessions: int | None = 100,
        *,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.factory = factory or AgentCoordinator
        self.ttl = ttl
        self.max_sessions = max_sessions
        self._clock = clock
        self._sessions: dict[str, _Session] = {}
        """The least recently active first."""
        self._lock = threading.RLock()

    def get_or_create(self, session_id: str) -> AgentCoordinator:
        """Return a session's coordinator, creating the session if needed. This counts as activity."""
        with self._lock:
            if (coordinator := self.get(session_id)) is not None:
                self.touch(session_id)
                return coordinator
            coordinator, now = self.factory(), self._clock()
            self.cleanup()
            while self._sessions and self.max_sessions is not None and len(self._sessions) >= self.max_sessions:
                del self._sessions[next(iter(self._sessions))]
            self._sessions[session_id] = _Session(coordinator, now, now)
            return coordinator

    def get(self, session_id: str) -> AgentCoordinator | None:
        """Return a session's coordinator, or None if the session is missing or has expired."""
        with self._lock:
            session = self._sessions.get(session_id)
            return session.coordinator if session and not self._has_expired(session) else None

    def touch(self, session_id: str) -> bool:
        """Mark a session as active now. Return False if it is missing or has expired."""
        with self._lock:
            if self.get(session_id) is None:
                return False
            session = self._sessions[session_id] = self._sessions.pop(session_id)
            session.last_active = self._clock()
            return True

    def delete(self, session_id: str) -> bool:
        """Delete a session, and return whether it existed."""
        with self._lock:
            return self._sessions.pop(session_id, None) is not None

    def cleanup(self) -> list[str]:
        """Remove the expired sessions, and return their ids."""
        with self._lock:
            expired = [session_id for session_id, session in self._sessions.items() if self._has_expired(session)]
            for session_id in expired:
                del self._sessions[session_id]
            return expired

    def stats(self) -> dict[str, Any]:
        with self._lock:
            sessions = [
                {
                    "session_id": session_id,
                    "created_at": session.created_at,
                    "last_active": session.last_active,
                    "messages": len(session.coordinator.memory),
                }
                for session_id, session in self._sessions.items()
            ]
        return {"count": len(sessions), "ttl": self.ttl, "max_sessions": self.max_sessions, "sessions": sessions}

    def session_ids(self) -> list[str]:
        with self._lock:
            return list(self._sessions)

    def __getitem__(self, session_id: str) -> AgentCoordinator:
        """Return a session's coordinator, or raise `SessionNotFound`."""
        if (coordinator := self.get(session_id)) is None:
            raise SessionNotFound(session_id)
        return coordinator

    def __contains__(self, session_id: str) -> bool:
        return self.get(session_id) is not None

    def __len__(self) -> int:
        return len(self._sessions)

    def _has_expired(self, session: _Session) -> bool:
        return self.ttl is not None and self._clock() - session.last_active >= self.ttl


SessionRegistry = SessionManager
