"""Connects to SQLite or PostgreSQL, set up as Muster needs each."""

import sqlite3
from pathlib import Path
from typing import Any

import orjson
from sqlalchemy import URL, Engine, create_engine, event, make_url

from app.store.failures import NotSerializable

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
