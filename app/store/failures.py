"""Tells the drivers' errors apart: a fault of the values, of a race, of a statement, or of the database."""

import sqlite3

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
