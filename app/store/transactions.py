"""Runs one transaction on a worker thread's own connection, as if no other process were writing."""

import logging
import random
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from enum import Enum
from typing import TypeVar, cast

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from app.errors import BadRequest, Unavailable
from app.store.engines import is_sqlite
from app.store.workers import Failure

logger = logging.getLogger(__name__)

T = TypeVar("T")
Work = Callable[[Connection], object]

_CONFLICTS = ("40001", "40P01", "23505")
"""PostgreSQL's codes for losing to another transaction: in serializing, in a deadlock, or for a unique key."""
_TRIES = 30
_LONGEST_PAUSE_SECONDS = 0.05
_RECONNECT_SECONDS = 0.5
_ALONE_LOCK = int.from_bytes(b"muster")


class DatabaseAway(Unavailable):
    phrase = "database unavailable"

    def __init__(self, cause: object) -> None:
        super().__init__(f"The database cannot be used now ({cause}). Try again, or tell the operator.")


class Mode(Enum):
    """How it begins on SQLite, and its isolation on PostgreSQL."""

    READ = "BEGIN", "REPEATABLE READ"
    # Taking the lock first: a transaction that reads and then writes would fail at once against another process.
    WRITE = "BEGIN IMMEDIATE", "SERIALIZABLE"
    ALONE = "BEGIN IMMEDIATE", "READ COMMITTED"
    """Under a lock, for what no snapshot covers: the schema, and files."""


class Transactions:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._on_sqlite = is_sqlite(engine.url)
        # Each worker keeps its own: fetching one from the pool costs as much as a statement.
        self._connections: dict[tuple[int, Mode], Connection] = {}
        self._refusal: tuple[float, DBAPIError] | None = None
        self.failed_at = -float("inf")
        """A value of `time.monotonic()`."""

    def run_all(self, mode: Mode, works: Sequence[Work]) -> list[object]:
        """In one transaction or, where one of them raises, each in its own. Gives a result or a `Failure` for each."""
        is_at_work = False

        def together(db: Connection) -> list[object]:
            nonlocal is_at_work
            is_at_work = True
            results = [work(db) for work in works]
            is_at_work = False
            return results

        try:
            return self.run(mode, together)
        except Exception as error:
            # Not after a commit that has failed, which may have been made.
            if is_at_work and works[1:]:
                return [result for work in works for result in self.run_all(mode, [work])]
            return [Failure(error)] * len(works)

    def run_alone(self, work: Callable[[Connection], T]) -> T:
        """On any thread, with a connection that is closed afterwards."""
        try:
            return self.run(Mode.ALONE, work)
        finally:
            if db := self._connections.pop((threading.get_ident(), Mode.ALONE), None):
                db.close()

    def run(self, mode: Mode, work: Callable[[Connection], T]) -> T:
        """`work` may be called again, after all that it did has been rolled back. Raises `DatabaseAway`."""
        try:
            return self._until_it_holds(mode, work)
        except IntegrityError:
            raise
        except DataError:
            raise BadRequest("A name or an id has a NUL character, or a number is too large. Check them.") from None
        except (DBAPIError, sqlite3.DatabaseError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            if time.monotonic() - self.failed_at > 1:
                logger.error("The database failed: %s", " ".join(str(cause).split()))
            self.failed_at = time.monotonic()
            # PostgreSQL's messages name hosts and accounts.
            raise DatabaseAway(cause if self._on_sqlite else type(cause).__name__) from cause

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()
        self._engine.dispose()

    def _until_it_holds(self, mode: Mode, work: Callable[[Connection], T]) -> T:
        worker, tried = (threading.get_ident(), mode), 0
        while True:
            db = self._connections[worker] = self._connections.get(worker) or self._connect(mode)
            tried, committing = tried + 1, False
            try:
                with db.begin():
                    self._begin(db, mode)
                    result = work(db)
                    committing = True
                return result
            except DBAPIError as error:
                if error.connection_invalidated:
                    self._connections.pop(worker).close()
                # A commit that got no answer may have been made.
                dropped = error.connection_invalidated and not committing and tried == 1
                if tried == _TRIES or not (dropped or getattr(error.orig, "sqlstate", None) in _CONFLICTS):
                    raise
            time.sleep(random.uniform(0, min(0.001 * 2**tried, _LONGEST_PAUSE_SECONDS)))

    def _connect(self, mode: Mode) -> Connection:
        # Otherwise each of the transactions that have queued up would wait out the timeout for itself.
        if self._refusal and time.monotonic() - self._refusal[0] < _RECONNECT_SECONDS:
            raise self._refusal[1].with_traceback(None)
        try:
            db = self._engine.connect()
        except DBAPIError as error:
            self._refusal = time.monotonic(), error
            raise
        return db if self._on_sqlite else db.execution_options(isolation_level=mode.value[1])

    def _begin(self, db: Connection, mode: Mode) -> None:
        if self._on_sqlite:
            cast(sqlite3.Connection, db.connection.driver_connection).execute(mode.value[0])
        elif mode is Mode.ALONE:
            db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ALONE_LOCK})")
            db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
