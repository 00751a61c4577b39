"""Runs whole transactions in worker threads, where they cost less than through an async driver."""

import asyncio
import logging
import sqlite3
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import orjson
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import DatabaseError, IntegrityError

from app.errors import Unavailable
from app.store.migrate import migrate
from muster.exceptions import ConfigError

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

_PRAGMAS = (
    "busy_timeout = 10000",
    # Messages are a few kB, and the default page has room for only one of those.
    "page_size = 8192",
    "journal_mode = WAL",
    # What a client was told is stored must outlive a power cut, not only the process.
    "synchronous = FULL",
    "foreign_keys = ON",
)


class Database:
    """Writes run one at a time in the order asked, as SQLite needs. Reads run beside them."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._connections: dict[int, Connection] = {}
        self._writer = ThreadPoolExecutor(1, "muster-write")
        self._readers = ThreadPoolExecutor(2, "muster-read")

    async def read(self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        work = partial(self._transact, "BEGIN", lambda db: query(db, *args, **kwargs))
        return await asyncio.get_running_loop().run_in_executor(self._readers, work)

    async def write(self, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """All of `change` or none of it. Once asked for, it is made even if the caller is cancelled."""
        # Taking the lock first: a transaction that reads and then writes would fail at once against another process.
        work = partial(self._transact, "BEGIN IMMEDIATE", lambda db: change(db, *args, **kwargs))
        return await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._writer, work))

    def close(self) -> None:
        self._readers.shutdown()
        self._writer.shutdown()
        for connection in self._connections.values():
            connection.close()
        self._engine.dispose()

    def _transact(self, begin: str, work: Callable[[Connection], T]) -> T:
        try:
            db = self._connection()
            with db.begin():
                cast(sqlite3.Connection, db.connection.driver_connection).execute(begin)
                return work(db)
        except IntegrityError:
            raise
        except (DatabaseError, sqlite3.DatabaseError) as error:
            cause = error.orig if isinstance(error, DatabaseError) else error
            logger.error("The database failed: %s", cause)
            raise Unavailable(
                f"The database cannot be used now ({cause}). Try again, or tell the operator.",
                phrase="database unavailable",
            ) from cause

    def _connection(self) -> Connection:
        """Each worker keeps one: fetching it from the pool costs as much as a statement."""
        worker = threading.get_ident()
        if worker not in self._connections:
            self._connections[worker] = self._engine.connect()
        return self._connections[worker]


@asynccontextmanager
async def open_database(data_dir: Path, url: str | None = None) -> AsyncIterator[Database]:
    """The database at `url`, else the one in `data_dir`, made or migrated as needed."""
    address = make_url(url) if url else URL.create("sqlite", database=str(data_dir / "muster.db"))
    file = Path(address.database or "")
    engine = create_engine(
        address,
        hide_parameters=True,
        json_serializer=lambda value: orjson.dumps(value).decode(),
        json_deserializer=orjson.loads,
    )
    event.listen(engine, "connect", _prepare_connection)
    database = Database(engine)
    try:
        try:
            await asyncio.to_thread(_make_private, data_dir, file)
            await database.write(migrate)
        except (OSError, Unavailable) as error:
            cause = error.strerror if isinstance(error, OSError) else error.__cause__
            raise ConfigError(f"{file}: cannot open the database ({cause}). Check --data-dir.") from None
        yield database
    finally:
        await asyncio.to_thread(database.close)


def _make_private(data_dir: Path, file: Path) -> None:
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Not a bare `touch`: closing a file drops every lock that this process holds on it.
    if not file.exists():
        file.touch(mode=0o600)


def _prepare_connection(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # We begin transactions ourselves.
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
