"""Tries what opening a database leaves untried."""

import math
import time

from app.store.connection import Connection

_MAX_WRITERS = 16
_SECONDS_A_WRITER = 0.0005
"""For each such part of a round trip, a process can keep one more writer busy."""
_SHARE_OF_FREE_CONNECTIONS = 1 / 6
_FREE_CONNECTIONS = """
    SELECT least(
        current_setting('max_connections')::int - (SELECT sum(numbackends) FROM pg_stat_database),
        (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())
            - count(*) FILTER (WHERE datname = current_database()),
        (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user)
            - count(*) FILTER (WHERE usename = session_user)
    ) FROM pg_stat_activity
"""


def writers_needed(db: Connection) -> int:
    """Return how many writes at once make up for PostgreSQL's distance, and leave other replicas their connections."""
    if db.fetch("SELECT pg_backend_pid()") != [(db.driver.pgconn.backend_pid,)]:
        return 1  # A pooler stands between, and its size is unknown.
    [(free,)] = db.fetch(_FREE_CONNECTIONS)
    wanted = math.ceil(min(_round_trip_seconds(db) for _ in range(5)) / _SECONDS_A_WRITER)
    return max(min(wanted, _MAX_WRITERS, int(int(free) * _SHARE_OF_FREE_CONNECTIONS)), 1)


def _round_trip_seconds(db: Connection) -> float:
    began = time.perf_counter()
    db.fetch("SELECT 1")
    return time.perf_counter() - began


def is_intact(db: Connection) -> bool:
    """Reads every page of a SQLite file. PostgreSQL looks after its own."""
    return not db.is_sqlite or db.fetch("PRAGMA quick_check(1)") == [("ok",)]


def write_nothing(db: Connection) -> None:
    """A real write that changes nothing. SQLite lets a write transaction begin even on a file that is read-only."""
    db.fetch("UPDATE alembic_version SET version_num = version_num || ''")
    if db.is_sqlite:
        [(version,)] = db.fetch("PRAGMA user_version")
        db.fetch(f"PRAGMA user_version = {version}")
