"""Tries what opening a database leaves untried."""

from sqlalchemy import Connection


def is_intact(db: Connection) -> bool:
    """Reads every page."""
    return bool(db.exec_driver_sql("PRAGMA quick_check(1)").scalar() == "ok")


def rewrite_header(db: Connection) -> None:
    """A real write that changes nothing. SQLite lets a write transaction begin even on a file that is read-only."""
    version = db.exec_driver_sql("PRAGMA user_version").scalar()
    db.exec_driver_sql(f"PRAGMA user_version = {version}")
