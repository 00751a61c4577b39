"""SQLite: its file, and a connection to that."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Insert, PoolProxiedConnection

from app.store import engines
from app.store.connection import Compiler, Connection, Keys, Parameters


class SqliteFile:
    """The file as the file system sees it. SQLite itself does not look there again once it has the file open."""

    def __init__(self, address: URL) -> None:
        self._path = Path(address.database or "").resolve()
        self._log = Path(f"{self._path}-wal")
        self._inode = 0

    def claim(self) -> None:
        """Take the file that is there now for the database, or make one that only its owner can read."""
        # Not a bare `touch`: closing a file drops every lock that this process holds on it.
        if not self._path.exists():
            self._path.touch(mode=0o600)
        self._inode = self._path.stat().st_ino

    def revisions(self, lock_seconds: float) -> list[str]:
        """Of its schema, read so that no byte changes: an ordinary connection sets the journal's mode.

        A writable one would also fold a log into the file as it closes, and a read-only one leave a new log behind.
        """
        address = f"{self._path.as_uri()}?mode={'ro' if self._log.exists() else 'rw'}"
        # Whatever fails here fails again, and is reported, when the file is opened in earnest.
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=lock_seconds, uri=True)) as db:
            return [revision for (revision,) in db.execute("SELECT version_num FROM alembic_version")]
        return []

    def check_in_place(self) -> None:
        """Inside a transaction. SQLite would go on writing to a deleted file, which goes with the process."""
        with suppress(OSError):
            found = self._path.stat()
            if found.st_ino == self._inode and found.st_size and self._log.exists():
                return
        raise sqlite3.OperationalError("its file was deleted or replaced")


class SqliteConnection(Connection):
    is_sqlite = True

    def __init__(self, opened: PoolProxiedConnection, compiler: Compiler, file: SqliteFile) -> None:
        super().__init__(opened, compiler)
        self._file = file

    def fetch(self, sql: str, values: Sequence[Any] = ()) -> Sequence[Sequence[Any]]:
        return self.driver.execute(sql, values).fetchall()  # type: ignore[no-any-return]

    def add(self, statement: Insert, row: Parameters) -> int:
        sql, [values] = self._bound(statement, row)
        return int(self.driver.execute(sql, values).lastrowid)

    def begin_read(self, *, hurry: bool) -> None:
        self._begin("BEGIN", hurry)

    def begin_write(self, *, hurry: bool) -> None:
        # Taking the lock first: a transaction that reads and then writes would fail at once against another process.
        self._begin("BEGIN IMMEDIATE", hurry)
        self._file.check_in_place()

    def lock(self, keys: Keys | None) -> None:
        """A write has the whole file to itself."""

    def commit(self) -> None:
        self.driver.commit()

    def rollback(self) -> bool:
        with suppress(sqlite3.Error):
            self.driver.rollback()
        return not self.driver.in_transaction

    def _begin(self, sql: str, hurry: bool) -> None:
        if not hurry:
            self.driver.execute(sql)
            return
        self.driver.execute("PRAGMA shrink_memory")  # The pages that it has read may have been damaged ones.
        self.driver.execute(f"PRAGMA busy_timeout = {engines.BRIEF_LOCK_MS}")
        try:
            self.driver.execute(sql)
        finally:
            self.driver.execute(f"PRAGMA busy_timeout = {engines.MAX_LOCK_SECONDS * 1000:.0f}")

    def _send(self, sql: str, each: Sequence[Sequence[Any]]) -> None:
        self.driver.executemany(sql, each)

    def _changed(self, sql: str, each: Sequence[Sequence[Any]]) -> int:
        return int(self.driver.executemany(sql, each).rowcount)
