"""The SQLite database file, and the `Connection` to it."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Insert, PoolProxiedConnection

from app.store import engines
from app.store.connection import Compiler, Connection, Keys, Parameters

_POLL_MS = 1
"""The pause between tries at the write lock. SQLite's own pauses grow to 100 ms, leaving a second worker idle."""


class SqliteFile:
    """Tracks the database file on disk. Once SQLite has the file open, it does not notice a deletion or replacement."""

    def __init__(self, address: URL) -> None:
        self._path = Path(address.database or "").resolve()
        self._log = Path(f"{self._path}-wal")
        self._inode = 0

    def claim(self) -> None:
        """Remember which file is the database, first creating one that only its owner can read if there is none."""
        # Not a bare `touch`: closing a file drops every lock that this process holds on it.
        if not self._path.exists():
            self._path.touch(mode=0o600)
        self._inode = self._path.stat().st_ino

    def revisions(self, lock_seconds: float) -> list[str]:
        """Return the schema's revisions without changing a byte.

        An ordinary connection would set the journal mode. A writable one would also checkpoint an existing log as it
        closes, and a read-only one would leave a new log behind.
        """
        address = f"{self._path.as_uri()}?mode={'ro' if self._log.exists() else 'rw'}"
        # Whatever fails here fails again, and is reported, when the file is opened in earnest.
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=lock_seconds, uri=True)) as db:
            return [revision for (revision,) in db.execute("SELECT version_num FROM alembic_version")]
        return []

    def check_in_place(self) -> None:
        """Raise if the file was deleted or replaced.

        Call this inside a transaction. SQLite would keep writing to a deleted file, which is lost when the process
        ends.
        """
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
        self._wait_ms = 0

    def fetch(self, sql: str, values: Sequence[Any] = ()) -> Sequence[Sequence[Any]]:
        return self.driver.execute(sql, values).fetchall()  # type: ignore[no-any-return]

    def add(self, statement: Insert, row: Parameters) -> int:
        sql, [values] = self._bound(statement, row)
        return int(self.driver.execute(sql, values).lastrowid)

    def begin_read(self, *, hurry: bool) -> None:
        self._prepare(engines.BRIEF_LOCK_MS if hurry else round(engines.MAX_LOCK_SECONDS * 1000), hurry)
        self.driver.execute("BEGIN")

    def begin_write(self, *, hurry: bool) -> None:
        """Take the write lock at once, as a transaction that reads and then writes can fail against another process."""
        self._prepare(_POLL_MS, hurry)
        give_up = time.monotonic() + (engines.BRIEF_LOCK_MS / 1000 if hurry else engines.MAX_LOCK_SECONDS)
        while not self.driver.in_transaction:
            try:
                self.driver.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                    raise
        self._file.check_in_place()

    def lock(self, keys: Keys | None) -> None:
        """Do nothing, as a write already has the whole file to itself."""

    def commit(self) -> None:
        self.driver.commit()

    def rollback(self) -> bool:
        with suppress(sqlite3.Error):
            self.driver.rollback()
        return not self.driver.in_transaction

    def _prepare(self, wait_ms: int, has_failed: bool) -> None:
        if has_failed:
            self.driver.execute("PRAGMA shrink_memory")  # The pages that it has read may have been damaged ones.
        if wait_ms != self._wait_ms:
            self.driver.execute(f"PRAGMA busy_timeout = {wait_ms}")
            self._wait_ms = wait_ms

    def _send(self, sql: str, each: Sequence[Sequence[Any]]) -> None:
        self.driver.executemany(sql, each)

    def _changed(self, sql: str, each: Sequence[Sequence[Any]]) -> int:
        return int(self.driver.executemany(sql, each).rowcount)
