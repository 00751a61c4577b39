"""Runs a transaction on its thread's own connection, tries it again where that is safe, and reports a failure."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar, cast

import sqlalchemy
from sqlalchemy import URL, NullPool
from sqlalchemy.exc import DBAPIError

from app.errors import BadRequest, Unavailable
from app.store import failures
from app.store.connection import Connection
from app.store.engines import make_engine
from app.store.sqlite import SqliteConnection, SqliteFile
from app.store.statements import Compiler
from app.store.workers import FailedWork

if TYPE_CHECKING:
    from app.store.postgresql import PostgresqlConnection

logger = logging.getLogger(__name__)

T = TypeVar("T")
Work = Callable[[Connection], object]

_TRIES = 30
_LONGEST_PAUSE_SECONDS = 0.05
_RECONNECT_SECONDS = 0.5
_FAILING_SECONDS = 2
"""For this long after a failure, a transaction waits only briefly for a lock."""
_UNSTORABLE = (
    "The database cannot take this: a name or an id is too long or has a NUL character, a text has half of a "
    "surrogate pair, a number is too large, or a list is too long. Check them."
)
_ALONE_LOCK = int.from_bytes(b"muster")


class DatabaseUnavailable(Unavailable):
    phrase = "database unavailable"

    def __init__(self, cause: object) -> None:
        super().__init__(f"The database cannot be used now ({cause}). Try again, or tell the operator.")


class Transactions:
    def __init__(self, address: URL, file: SqliteFile | None) -> None:
        """`file` is None on PostgreSQL."""
        self._engine = make_engine(address, poolclass=NullPool)
        self._compiler = Compiler.of(address.drivername)
        self._file = file
        # Each thread keeps its own: fetching one from a pool would cost as much as a statement.
        self._connections: dict[int, Connection] = {}
        self._refusal: tuple[float, Exception] | None = None
        self._busy: dict[Connection, float] = {}
        """When each transaction under way began. This and the times below are values of `time.monotonic()`."""
        self._aborted_at = self._failed_at = -math.inf

    def run_all(self, works: Sequence[Work], *, writes: bool) -> list[object]:
        """In one transaction or, where one of them raises, each in its own. Gives a result or a `FailedWork` for each."""
        is_at_work = False

        def together(db: Connection) -> list[object]:
            nonlocal is_at_work
            is_at_work = True
            results = [work(db) for work in works]
            is_at_work = False
            return results

        try:
            return self.run(together, writes=writes)
        except Exception as error:
            # Not after a commit that has failed, which may have been made.
            if is_at_work and works[1:]:
                return [result for work in works for result in self.run_all([work], writes=writes)]
            return [FailedWork(error)] * len(works)

    def run(self, work: Callable[[Connection], T], *, writes: bool) -> T:
        """`work` may be called again, after all that it did has been rolled back. Raises `DatabaseUnavailable`."""
        try:
            return self._until_it_holds(work, writes)
        except Exception as error:
            self._report(error)
            raise

    def run_alone(self, work: Callable[[sqlalchemy.Connection], T]) -> T:
        """Run it under a lock of its own, on a connection of SQLAlchemy's that is closed afterwards."""
        try:
            with self._engine.begin() as db:
                if self._file:
                    db.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    db.exec_driver_sql("SET LOCAL lock_timeout = 0")  # Another replica's migration may take long.
                    db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ALONE_LOCK})")
                    db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
                return work(db)
        except Exception as error:
            self._report(error)
            raise

    @property
    def longest_seconds(self) -> float:
        """How long the oldest transaction under way has taken so far."""
        return time.monotonic() - min(list(self._busy.values()), default=math.inf)

    def end_frozen(self) -> None:
        """End the transactions on PostgreSQL that wait for a frozen party: those of another replica, or else ours."""
        from app.store.postgresql import END_STALLED_WRITES

        stuck = dict(self._busy)
        try:
            with self._engine.connect() as probe, suppress(DBAPIError):  # Another account's are not ours to end.
                probe.exec_driver_sql(END_STALLED_WRITES)
        except DBAPIError as error:
            self._aborted_at = time.monotonic()
            self._refusal = self._aborted_at, error
            for db, began in stuck.items():
                if self._busy.get(db) == began:
                    cast("PostgresqlConnection", db).abort()

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()
        self._engine.dispose()

    def _until_it_holds(self, work: Callable[[Connection], T], writes: bool) -> T:
        thread, tried = threading.get_ident(), 0
        while True:
            db = self._connections[thread] = self._connections.get(thread) or self._connect()
            tried += 1
            began = self._busy[db] = time.monotonic()
            try:
                (db.begin_write if writes else db.begin_read)(hurry=began - self._failed_at < _FAILING_SECONDS)
                result = work(db)
                db.commit()
                return result
            except Exception as error:
                is_dropped = db.is_lost and not db.may_have_committed and tried == 1 and began > self._aborted_at
                if not db.rollback():
                    self._connections.pop(thread).close()
                if tried == _TRIES or not (is_dropped or failures.is_write_conflict(error)):
                    raise
            finally:
                del self._busy[db]
            time.sleep(random.uniform(0, min(0.001 * 2**tried, _LONGEST_PAUSE_SECONDS)))

    def _connect(self) -> Connection:
        # Otherwise each of the transactions that have queued up would wait out the timeout for itself.
        if self._refusal and time.monotonic() - self._refusal[0] < _RECONNECT_SECONDS:
            raise self._refusal[1].with_traceback(None)
        try:
            opened = self._engine.raw_connection()
        except Exception as error:
            self._refusal = time.monotonic(), error
            raise
        if self._file:
            return SqliteConnection(opened, self._compiler, self._file)
        from app.store.postgresql import PostgresqlConnection

        return PostgresqlConnection(opened, self._compiler)

    def _report(self, error: Exception) -> None:
        """Raise the caller's error for a fault of the values or of the database. Any other is left as it is."""
        if failures.is_data_error(error):
            raise BadRequest(_UNSTORABLE) from None
        if failures.is_database_failure(error):
            raised = failures.from_driver(error)
            if time.monotonic() - self._failed_at > 1:
                logger.error("The database failed: %s", " ".join(str(raised).split()))
            self._failed_at = time.monotonic()
            raise DatabaseUnavailable(failures.cause_of(error)) from raised
