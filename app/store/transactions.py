"""Runs transactions in batches on worker threads, each with its own connection, and retries them where that is safe."""

import asyncio
import logging
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import islice
from queue import Full
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast

import sqlalchemy
from sqlalchemy import URL, NullPool
from sqlalchemy.exc import DBAPIError

from app.errors import BadRequest, Unavailable
from app.store import engines
from app.store.connection import Compiler, Connection
from app.store.engines import make_engine
from app.store.sqlite import SqliteConnection, SqliteFile

W = TypeVar("W")

_MOST_WAITING = 100_000
_LOOKED_AT = 500
"""Of the pieces that wait, in the search for one whose keys are free."""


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


class FailedWork(NamedTuple):
    """Stands in the place of a result."""

    error: Exception


class _Piece(NamedTuple):
    work: Any
    keys: Collection[str] | None
    future: asyncio.Future[Any]


class BatchingThreadPool(Generic[W]):
    """Pieces of work that share a key are done in the order submitted. One without keys shares a key with all.

    Waking a thread and being woken by it cost more than most queries do, and a batch pays for that once.
    """

    def __init__(
        self, name: str, batch: int, do: Callable[[Sequence[W]], Sequence[Any]], *, heeds_cancel: bool
    ) -> None:
        """`do` gives a result or a `FailedWork` for each piece. Nothing is done before `add_threads`."""
        self._name = name
        self._batch = batch
        self._do = do
        self._heeds_cancel = heeds_cancel
        self._changed = threading.Condition(threading.Lock())
        self._waiting: deque[_Piece] = deque()
        self._under_way: dict[int, list[_Piece]] = {}
        self._closed = False
        self._threads: list[threading.Thread] = []

    def add_threads(self, count: int) -> None:
        for _ in range(count):
            self._threads.append(thread := threading.Thread(target=self._serve, name=self._name, daemon=True))
            thread.start()

    def submit(self, work: W, keys: Collection[str] | None) -> asyncio.Future[Any]:
        """Raises `Full` while too much is waiting."""
        if len(self._waiting) >= _MOST_WAITING:
            raise Full
        if self._closed:
            raise RuntimeError("The database is closed.")
        future = asyncio.get_running_loop().create_future()
        with self._changed:
            self._waiting.append(_Piece(work, keys, future))
            if len(self._waiting) == 1 or self._under_way:  # Otherwise a thread has been woken, and wakes the next.
                self._changed.notify()
        return future

    def close(self) -> None:
        """Blocks until what has been submitted is done."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while self._serve_batch():
            pass

    def _serve_batch(self) -> bool:
        """A function of its own, so that an idle thread holds on to no work and no result."""
        with self._changed:
            while not (taken := self._take()):
                if self._closed and not self._waiting:
                    self._changed.notify_all()
                    return False
                self._changed.wait()
            self._under_way[threading.get_ident()] = taken
            if self._waiting:
                self._changed.notify()
        if pieces := [piece for piece in taken if not (self._heeds_cancel and piece.future.cancelled())]:
            works, _, futures = zip(*pieces, strict=True)
            results = self._do(works)
            with suppress(RuntimeError):  # The loop has closed, and nobody waits.
                futures[0].get_loop().call_soon_threadsafe(_settle, futures, results)
        with self._changed:
            del self._under_way[threading.get_ident()]
        return True

    def _take(self) -> list[_Piece]:
        """Remove the first pieces that share no key with one that is under way, or with an earlier one that waits."""
        if not self._under_way:
            return [self._waiting.popleft() for _ in range(min(self._batch, len(self._waiting)))]
        held: set[str] = set()
        for piece in (piece for batch in self._under_way.values() for piece in batch):
            if piece.keys is None:
                return []
            held.update(piece.keys)
        places: list[int] = []
        for place, piece in enumerate(islice(self._waiting, _LOOKED_AT)):
            if piece.keys is None or len(places) == self._batch:
                break
            if held.isdisjoint(piece.keys):
                places.append(place)
            else:
                held.update(piece.keys)
        taken = [self._waiting[place] for place in places]
        for place in reversed(places):
            del self._waiting[place]
        return taken


def _settle(futures: Sequence[asyncio.Future[Any]], results: Sequence[Any]) -> None:
    for future, result in zip(futures, results, strict=True):
        if future.cancelled():
            continue
        if isinstance(result, FailedWork):
            # A future refuses to hold a StopIteration.
            future.set_exception(
                RuntimeError(repr(result.error)) if type(result.error) is StopIteration else result.error
            )
        else:
            future.set_result(result)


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
        """In one transaction or, where one of them raises, each in its own. Each gives a result or `FailedWork`."""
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
                if tried == _TRIES or not (is_dropped or engines.is_write_conflict(error)):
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
        if engines.is_data_error(error):
            raise BadRequest(_UNSTORABLE) from None
        if engines.is_database_failure(error):
            raised = engines.from_driver(error)
            if time.monotonic() - self._failed_at > 1:
                logger.error("The database failed: %s", " ".join(str(raised).split()))
            self._failed_at = time.monotonic()
            raise DatabaseUnavailable(engines.cause_of(error)) from raised
