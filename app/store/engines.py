"""Connects to SQLite or PostgreSQL, set up as Muster needs each, and classifies their drivers' errors."""

import sqlite3
from pathlib import Path
from typing import Any

import orjson
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import StatementError

_LOST_RACES = ("40P01", "23505")
"""PostgreSQL's codes for losing to another transaction: in a deadlock, or for a unique key."""
_KEY_TOO_LONG = "54000"
_TOO_MANY_VALUES = ("too many SQL variables", "number of parameters must be")
"""SQLite takes 32,766 in a statement, unless it was built for more, and PostgreSQL 65,535. Neither has a code."""
_POSTGRESQL_CAUSES = {
    "25006": "it is read-only",
    "42501": "Muster's account lacks a permission",
    "42P01": "a table is missing",
    "53100": "its disk is full",
    "53200": "it is out of memory",
    "55P03": "it is locked",
    "57014": "it was too slow",
    "XX001": "it is damaged",
    "XX002": "it is damaged",
}
_SQLITE_CAUSES = {
    sqlite3.SQLITE_BUSY: "it is locked",
    sqlite3.SQLITE_CANTOPEN: "its file cannot be opened",
    sqlite3.SQLITE_CORRUPT: "it is damaged",
    sqlite3.SQLITE_FULL: "its disk is full",
    sqlite3.SQLITE_IOERR: "its disk is full or failing",
    sqlite3.SQLITE_NOTADB: "it is damaged",
    sqlite3.SQLITE_READONLY: "it is read-only",
}


MAX_LOCK_SECONDS = 10.0
"""How long a statement waits for a lock that another connection holds."""
BRIEF_LOCK_MS = 100
"""The same, just after a failure. Otherwise each write that has queued up would wait in full again."""

_PRAGMAS = (
    # A commit writes a dozen pages, and a message of a few kB would leave half of a large one empty.
    "page_size = 2048",
    "journal_mode = WAL",
    # What a client was told is stored must outlive a power cut, not only the process.
    "synchronous = FULL",
    "wal_autocheckpoint = 4000",  # In pages.
    "foreign_keys = ON",
)
_LIBPQ_DEFAULTS = {
    "application_name": "muster",
    "client_encoding": "utf8",
    # Without these, a server that has vanished is waited for until the kernel gives up, for many minutes.
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
IDLE_IN_TRANSACTION = "5s"
"""A replica that freezes in mid-transaction keeps its row locks for this long."""


class NotSerializable(Exception):
    """A value has no form in JSON."""


def from_driver(error: BaseException) -> BaseException:
    """Without SQLAlchemy's wrapping, which quotes the statement."""
    return (error.orig if isinstance(error, StatementError) else None) or error


def is_write_conflict(error: Exception) -> bool:
    return _sqlstate(error) in _LOST_RACES


def is_data_error(error: Exception) -> bool:
    """Whether the database is well, and would refuse the same values again."""
    raised = from_driver(error)
    return (
        _is_a("DataError", raised)
        or isinstance(raised, UnicodeEncodeError | OverflowError | NotSerializable)
        or _sqlstate(error) == _KEY_TOO_LONG
        or (_is_a("DatabaseError", raised) and any(words in str(raised) for words in _TOO_MANY_VALUES))
    )


def is_database_failure(error: Exception) -> bool:
    """Whether the database has failed. A broken constraint is a fault of our own code."""
    raised = from_driver(error)
    return (_is_a("DatabaseError", raised) or _is_a("InterfaceError", raised)) and not _is_a("IntegrityError", raised)


def cause_of(error: Exception) -> str:
    """In words that a caller may see. PostgreSQL's own name hosts and accounts."""
    raised = from_driver(error)
    if isinstance(raised, sqlite3.Error):
        return _SQLITE_CAUSES.get(getattr(raised, "sqlite_errorcode", 0) & 0xFF, str(raised))
    state = _sqlstate(error)
    if not state or state.startswith(("08", "57P")):
        return "its server cannot be reached"
    return _POSTGRESQL_CAUSES.get(state, f"it failed with the code {state}")


def _is_a(name: str, error: BaseException) -> bool:
    """Each driver has its own classes, under the same names."""
    return any(kind.__name__ == name and kind.__module__ in ("sqlite3", "psycopg") for kind in type(error).__mro__)


def _sqlstate(error: Exception) -> str:
    return getattr(from_driver(error), "sqlstate", None) or ""


def address_of(data_dir: Path, url: str | None) -> URL:
    """`url`, else the SQLite file in `data_dir`."""
    address = make_url(url) if url else URL.create("sqlite", database=str(data_dir / "muster.db"))
    if is_sqlite(address):
        return address
    return address.set(drivername="postgresql+psycopg", query=_LIBPQ_DEFAULTS | dict(address.query))


def is_sqlite(address: URL) -> bool:
    return address.drivername == "sqlite"


def name_of(address: URL) -> str:
    """For messages. It has no password."""
    if is_sqlite(address):
        return str(address.database)
    return str(URL.create("postgresql", address.username, None, address.host, address.port, address.database))


def make_engine(address: URL, **options: Any) -> Engine:
    """Its connections never create a SQLite file: a second, empty one would hide that the first is lost."""
    engine = create_engine(
        address,
        hide_parameters=True,
        json_serializer=as_json,
        json_deserializer=orjson.loads,
        **options,
    )
    if is_sqlite(address):
        event.listen(engine, "do_connect", _connect_to_existing_file)
    event.listen(engine, "connect", _prepare_sqlite if is_sqlite(address) else _prepare_postgresql)
    return engine


def as_json(value: object) -> str:
    try:
        return orjson.dumps(value).decode()
    except orjson.JSONEncodeError as error:
        raise NotSerializable(error) from None


def _connect_to_existing_file(_dialect: object, _record: object, arguments: list[str], options: dict[str, Any]) -> Any:
    file = Path(arguments[0]).absolute()
    options = {"timeout": MAX_LOCK_SECONDS, "cached_statements": 256, **options, "uri": True}
    return sqlite3.connect(f"{file.as_uri()}?mode=rw", **options)


def _prepare_sqlite(connection: Any, _record: object) -> None:
    connection.isolation_level = "IMMEDIATE"
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _prepare_postgresql(connection: Any, _record: object) -> None:
    connection.execute(f"SET idle_in_transaction_session_timeout = '{IDLE_IN_TRANSACTION}'")
    connection.execute(f"SET lock_timeout = '{MAX_LOCK_SECONDS}s'")
    # Every query has its index. On a table that is still small the planner would scan instead, and keep that plan.
    connection.execute("SET enable_seqscan = off")
    connection.execute("SET jit = off")  # Or the few scans that remain would look costly enough to compile.
    connection.commit()
