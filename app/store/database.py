"""Runs whole transactions in worker threads, where they cost less than through an async driver."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from queue import Full
from typing import Concatenate, ParamSpec, TypeVar, cast

import sqlalchemy
from sqlalchemy import URL

from app.store.connection import Connection, Keys
from app.store.engines import MAX_LOCK_SECONDS, address_of, is_sqlite, name_of
from app.store.migrate import check_revisions, migrate
from app.store.sqlite import SqliteFile
from app.store.transactions import BatchingThreadPool, DatabaseUnavailable, Transactions, Work
from app.workload import every
from muster.exceptions import ConfigError

_MIN_WRITERS, _MAX_WRITERS = 2, 16
"""Even on loopback, a single writer leaves a quarter of the process's core idle while it waits for the database."""
_SECONDS_PER_WRITER = 0.0005
"""A process can keep one more writer busy for each this many seconds of a round trip to the database."""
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

P = ParamSpec("P")
T = TypeVar("T")

MAX_READY_SECONDS = 5
"""How long `/ready` waits for the database."""

_SUSPECT_SECONDS = 2
"""How long a transaction may last before the watchdog checks that PostgreSQL still accepts connections."""
_RETRY_SECONDS = 0.5
_WRITES_AT_ONCE = 64
_READS_AT_ONCE = 8
"""This is small because a quick read waits for the slow reads in its batch."""
_retries_in_outage = ContextVar("patient", default=False)


def writers_needed(db: Connection) -> int:
    """Return how many writers hide the latency to PostgreSQL, while leaving connections for other replicas."""
    if db.fetch("SELECT pg_backend_pid()") != [(db.driver.pgconn.backend_pid,)]:
        return 1  # A pooler stands between, and its size is unknown.
    [(free,)] = db.fetch(_FREE_CONNECTIONS)
    wanted = max(math.ceil(min(_round_trip_seconds(db) for _ in range(5)) / _SECONDS_PER_WRITER), _MIN_WRITERS)
    return max(min(wanted, _MAX_WRITERS, int(int(free) * _SHARE_OF_FREE_CONNECTIONS)), 1)


def _round_trip_seconds(db: Connection) -> float:
    began = time.perf_counter()
    db.fetch("SELECT 1")
    return time.perf_counter() - began


def is_intact(db: Connection) -> bool:
    """Return whether a SQLite file passes a check of every page. PostgreSQL is not checked."""
    return not db.is_sqlite or db.fetch("PRAGMA quick_check(1)") == [("ok",)]


def write_nothing(db: Connection) -> None:
    """Make a real write that changes nothing. SQLite lets a write transaction begin even on a read-only file."""
    db.fetch("UPDATE alembic_version SET version_num = version_num || ''")
    if db.is_sqlite:
        [(version,)] = db.fetch("PRAGMA user_version")
        db.fetch(f"PRAGMA user_version = {version}")


class Database:
    """Runs queries in transactions. No other write in any process overlaps a write, unless that names its keys.

    On SQLite a process has one writer, and writes that have queued up share one commit, and so one sync to disk. On
    PostgreSQL it may have several. Reads run beside the writes.
    """

    def __init__(self, address: URL) -> None:
        self.address = address
        self._file = SqliteFile(address) if is_sqlite(address) else None
        self._transactions = Transactions(address, self._file)
        write, read = (partial(self._transactions.run_all, writes=writes) for writes in (True, False))
        # On PostgreSQL a batch would hold its callers' rows of spending, which other writes wait for, for too long.
        self._writers = BatchingThreadPool[Work](
            "muster-write", _WRITES_AT_ONCE if self._file else 1, write, heeds_cancel=False
        )
        self._readers = BatchingThreadPool[Work](
            "muster-read", _READS_AT_ONCE if self._file else 1, read, heeds_cancel=True
        )
        self._waits_out_outages = True

    async def prepare(self, writers: int | None = None) -> None:
        """Create or migrate the database, and start its threads.

        A database that is refused stays untouched. `writers` applies only to PostgreSQL.
        """
        if self._file:
            await asyncio.to_thread(self._file.claim)
            check_revisions(await asyncio.to_thread(self._file.revisions, MAX_LOCK_SECONDS))
        await self.write_exclusively(migrate)
        self._writers.add_threads(1)
        self._readers.add_threads(2)
        if not self._file:
            writers = writers or await self.read(writers_needed)
            self._writers.add_threads(writers - 1)
            self._readers.add_threads(writers // 2 - 2)

    async def check_ready(self) -> None:
        """Raise `DatabaseUnavailable` unless the database accepts a write now."""
        try:
            await asyncio.wait_for(self.write_on((), write_nothing), MAX_READY_SECONDS)
        except TimeoutError:
            raise DatabaseUnavailable("it is locked, or too slow") from None

    async def read(self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(self._readers, (), lambda db: query(db, *args, **kwargs))

    async def write(self, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `change` in one transaction. Once submitted, it runs even if the calling task is cancelled.

        Every other write of every process waits for it, so this is for what is seldom done.
        """
        return await self.write_on(None, change, *args, **kwargs)

    async def write_on(
        self, keys: Keys | None, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Write as `write` does, but alongside writes with other keys. Writes that share a key keep their order.

        A key is the id of a run, a conversation, a thread or a file. A caller's id stands for its quota of files, its
        sessions and its deletions. What one statement does whole, such as adding to a counter, needs no key.
        """

        def work(db: Connection) -> T:
            db.lock(keys)
            return change(db, *args, **kwargs)

        return await self._run(self._writers, keys, work)

    async def write_exclusively(self, change: Callable[[sqlalchemy.Connection], T]) -> T:
        """Run a change to the schema or to a file beside the database, excluding such changes by other processes."""
        return await asyncio.to_thread(self._transactions.run_alone, change)

    @contextmanager
    def waiting_out_outages(self) -> Iterator[None]:
        """Make this task, and the tasks that it starts, wait out a database outage during the block.

        A write is then repeated where it is unknown whether it was made, so it must do no harm twice.
        """
        earlier = _retries_in_outage.set(True)
        try:
            yield
        finally:
            _retries_in_outage.reset(earlier)

    def stop_waiting_out_outages(self) -> None:
        """Make all waiting tasks fail on an outage from now on, so that the process can stop."""
        self._waits_out_outages = False

    def own_connection(self) -> Transactions:
        """Return a separate `Transactions` for a thread that must not queue behind others. The caller closes it."""
        return Transactions(self.address, self._file)

    async def watch(self) -> None:
        """Free the transactions that wait for a frozen server or replica. The kernel would keep them waiting."""
        if self._transactions.longest_seconds > _SUSPECT_SECONDS:
            await asyncio.to_thread(self._transactions.end_frozen)

    def close(self) -> None:
        self._readers.close()
        self._writers.close()
        self._transactions.close()

    async def _run(self, workers: BatchingThreadPool[Work], keys: Keys | None, work: Callable[[Connection], T]) -> T:
        while True:
            try:
                return cast(T, await workers.submit(work, keys))
            except (DatabaseUnavailable, Full) as error:
                if not (self._waits_out_outages and _retries_in_outage.get()):
                    if isinstance(error, Full):
                        raise DatabaseUnavailable("too much is waiting for it") from None
                    raise
            await asyncio.sleep(_RETRY_SECONDS)


@asynccontextmanager
async def open_database(data_dir: Path, url: str | None = None, writers: int | None = None) -> AsyncIterator[Database]:
    """Open the database at `url`, or else the one in `data_dir`, creating or migrating it as needed."""
    address = address_of(data_dir, url)
    database = Database(address)
    try:
        try:
            await asyncio.to_thread(_make_private, data_dir)
            await database.prepare(writers)
        except (OSError, DatabaseUnavailable) as error:
            cause = error.strerror if isinstance(error, OSError) else " ".join(str(error.__cause__).split())
            setting = "--data-dir" if is_sqlite(address) or isinstance(error, OSError) else "database_url"
            raise ConfigError(f"{name_of(address)}: cannot open the database ({cause}). Check {setting}.") from None
        async with nullcontext() if is_sqlite(address) else every(_RETRY_SECONDS, database.watch):
            yield database
    finally:
        await asyncio.to_thread(database.close)


def _make_private(data_dir: Path) -> None:
    """Create the folder and any missing parents, for their owner only.

    `parents=True` would leave the parents open to all, and the demo's data folder lies inside the real one.
    """
    for folder in reversed((data_dir, *data_dir.parents)):
        folder.mkdir(mode=0o700, exist_ok=True)
