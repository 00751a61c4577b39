"""Brings a database up to this version's schema, or refuses one that this version cannot use."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, insert, inspect, select

from app.store.engines import is_sqlite
from app.store.tables import schema
from muster.exceptions import ConfigError

_SCRIPTS = Path(__file__).with_name("migrations")
_OLDEST_SQLITE = (3, 35)
"""The first version that has `RETURNING`."""
_ENCODINGS = ("UTF8", "SQL_ASCII")
"""SQL_ASCII is accepted because it stores any bytes."""
_VERSION = Table(
    "alembic_version",
    MetaData(),
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)
"""The version table, as Alembic creates it."""


def migrate(db: Connection) -> None:
    """Create or upgrade the schema in the caller's transaction, so processes that start together migrate once."""
    _check_server(db)
    latest = max(_known_revisions())
    if not inspect(db).has_table(_VERSION.name):
        # This gives what all the migrations would, and a test holds the two equal.
        _VERSION.create(db)
        schema.create_all(db, checkfirst=False)
        db.execute(insert(_VERSION), {"version_num": latest})
    elif (revisions := db.scalars(select(_VERSION.c.version_num)).all()) != [latest]:
        check_revisions(revisions)
        run_migrations(db)


def run_migrations(db: Connection) -> None:
    """Apply the migrations that the database lacks. Only this needs Alembic, which is slow to import."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    command.upgrade(config, "head")


def check_revisions(revisions: Iterable[str]) -> None:
    """Raise `ConfigError` if a database reports a schema revision that this version does not know."""
    known = _known_revisions()
    if unknown := set(revisions) - known:
        raise ConfigError(
            f"The database was written by a newer Muster, or by another program: its schema is {max(unknown)!r}, and "
            f"this version's {max(known)!r}. Nothing was changed. Upgrade Muster, or restore a backup."
        )


def _known_revisions() -> set[str]:
    """Return the revisions that this version has. Each is the prefix of its script's file name."""
    return {script.name.partition("_")[0] for script in _SCRIPTS.glob("versions/[0-9]*.py")}


def _check_server(db: Connection) -> None:
    if not is_sqlite(db.engine.url):
        if (encoding := db.exec_driver_sql("SHOW server_encoding").scalar()) not in _ENCODINGS:
            raise ConfigError(f"The database is in {encoding}, which cannot hold all text. Create it in UTF8.")
    elif sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise ConfigError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and Muster needs {'.'.join(map(str, _OLDEST_SQLITE))}. "
            "Use a newer Python, or set database_url to a PostgreSQL database."
        )
