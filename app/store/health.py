"""Tries what opening a database leaves untried."""

from sqlalchemy import Connection

from app.store.engines import is_sqlite


def is_intact(db: Connection) -> bool:
    """Reads every page of a SQLite file. PostgreSQL looks after its own."""
    return not is_sqlite(db.engine.url) or db.exec_driver_sql("PRAGMA quick_check(1)").scalar() == "ok"


def write_nothing(db: Connection) -> None:
    """A real write that changes nothing. SQLite lets a write transaction begin even on a file that is read-only."""
    db.exec_driver_sql("UPDATE alembic_version SET version_num = version_num || ''")
    if is_sqlite(db.engine.url):
        version = db.exec_driver_sql("PRAGMA user_version").scalar()
        db.exec_driver_sql(f"PRAGMA user_version = {version}")
