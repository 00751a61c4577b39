"""Runs one transaction on a worker thread's own connection, as if no other process were writing."""

import logging
import math
import random
import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from enum import Enum
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, IntegrityError

from app.errors import BadRequest, Unavailable
from app.store import engines, failures
from app.store.sqlite_file import SqliteFile
from app.store.workers import Failure

logger = logging.getLogger(__name__)

T = TypeVar("T")
Work = Callable[[Connection], object]

_TRIES = 30
_LONGEST_PAUSE_SECONDS = 0.05
_RECONNECT_SECONDS = 0.5
_FAILING_SECONDS = 2
_BRIEF_LOCK_MS = 100
"""For that long after a failure, the wait for a lock. Or each write that has queued up would wait in full again."""
_UNSTORABLE = (
    "The database cannot take this: a name or an id is too long or has a NUL character, a text has half of a "
    "surrogate pair, a number is too large, or a list is too long. Check them."
)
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
    def __init__(self, engine: Engine, file: SqliteFile | None) -> None:
        """`file` is None on PostgreSQL. The engine needs no pool, and each `connect` should be a real one."""
        self._engine = engine
        self._file = file
        # Each worker keeps its own: fetching one from a pool would cost as much as a statement.
        self._connections: dict[tuple[int, Mode], Connection] = {}
        self._refusal: tuple[float, DBAPIError] | None = None
        self._busy: dict[tuple[int, Mode], tuple[float, int]] = {}
        """On PostgreSQL, for each transaction under way: when it began, and its socket."""
        self._aborted_at = self.failed_at = -float("inf")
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
        except Exception as error:
            if failures.is_for_the_values(error):
                raise BadRequest(_UNSTORABLE) from None
            if isinstance(error, IntegrityError) or not isinstance(error, DBAPIError | sqlite3.DatabaseError):
                raise
            raised = failures.from_driver(error)
            if time.monotonic() - self.failed_at > 1:
                logger.error("The database failed: %s", " ".join(str(raised).split()))
            self.failed_at = time.monotonic()
            raise DatabaseAway(failures.cause_of(error)) from raised

    @property
    def longest_seconds(self) -> float:
        """How long the oldest transaction under way on PostgreSQL has taken so far."""
        return time.monotonic() - min((began for began, _ in list(self._busy.values())), default=math.inf)

    def abort_if_frozen(self) -> None:
        """Unless a new connection can be made, fail the transactions that were under way before that was tried."""
        stuck = dict(self._busy)
        try:
            self._engine.connect().close()
        except DBAPIError as error:
            self._aborted_at = time.monotonic()
            self._refusal = self._aborted_at, error
            for worker, transaction in stuck.items():
                if self._busy.get(worker) == transaction:
                    with suppress(OSError), socket.socket(fileno=socket.dup(transaction[1])) as connection:
                        connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()
        self._engine.dispose()

    def _until_it_holds(self, mode: Mode, work: Callable[[Connection], T]) -> T:
        worker, tried = (threading.get_ident(), mode), 0
        while True:
            db = self._connections[worker] = self._connections.get(worker) or self._connect(mode)
            tried, committing, began = tried + 1, False, time.monotonic()
            if not self._file and mode is not Mode.ALONE:
                self._busy[worker] = began, cast(Any, db.connection.driver_connection).pgconn.socket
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
                dropped = error.connection_invalidated and not committing and tried == 1 and began > self._aborted_at
                if tried == _TRIES or not (dropped or failures.has_lost_a_race(error)):
                    raise
            finally:
                self._busy.pop(worker, None)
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
        return db if self._file else db.execution_options(isolation_level=mode.value[1])

    def _begin(self, db: Connection, mode: Mode) -> None:
        is_failing = time.monotonic() - self.failed_at < _FAILING_SECONDS
        if self._file:
            driver = cast(sqlite3.Connection, db.connection.driver_connection)
            with _wary(driver) if is_failing else nullcontext():
                driver.execute(mode.value[0])
            if mode is Mode.WRITE:
                self._file.check_in_place()
        elif mode is Mode.ALONE:
            db.exec_driver_sql("SET LOCAL lock_timeout = 0")  # Another replica's migration takes what it takes.
            db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ALONE_LOCK})")
            db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        elif is_failing:
            db.exec_driver_sql(f"SET LOCAL lock_timeout = {_BRIEF_LOCK_MS}")


@contextmanager
def _wary(driver: sqlite3.Connection) -> Iterator[None]:
    """It forgets the pages that it has read, which may have been damaged ones, and meanwhile waits only briefly."""
    driver.execute("PRAGMA shrink_memory")
    driver.execute(f"PRAGMA busy_timeout = {_BRIEF_LOCK_MS}")
    try:
        yield
    finally:
        driver.execute(f"PRAGMA busy_timeout = {engines.MAX_LOCK_SECONDS * 1000:.0f}")
