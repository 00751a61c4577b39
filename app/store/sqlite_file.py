"""The SQLite file as the file system sees it, which SQLite itself does not look at again once it has it open."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import URL


class SqliteFile:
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
