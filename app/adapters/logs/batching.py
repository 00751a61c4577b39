"""Writes the log from a thread of its own, so that a slow terminal or a full pipe does not hold the server up."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from app.observing import ids

_STDERR = 2
_PAUSE_SECONDS = 0.05
_MOST_WAITING = 20_000
_FLUSH_SECONDS = 2


class BatchingHandler(logging.Handler):
    """Lines that come within a pause go out together. Past `_MOST_WAITING` they are dropped, and counted."""

    def __init__(self, worker: str | None = None, lock: Path | None = None) -> None:
        super().__init__()
        self._worker = {"worker": worker} if worker else None
        self._turns = os.open(lock, os.O_WRONLY | os.O_CREAT, 0o600) if lock else None
        self._waiting = deque[logging.LogRecord]()
        self._dropped = 0
        self._due, self._written = threading.Event(), threading.Event()
        threading.Thread(target=self._write_for_ever, name="muster-log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        record.ids = ids.current()
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(record)
        else:
            self._dropped += 1
        if not self._due.is_set():
            self._due.set()

    def flush(self) -> None:
        """`logging` calls this as the process exits."""
        self._written.clear()
        self._due.set()
        self._written.wait(_FLUSH_SECONDS)

    def _write_for_ever(self) -> None:
        while self._due.wait():
            self._due.clear()
            records = [self._waiting.popleft() for _ in range(len(self._waiting))]
            dropped, self._dropped = self._dropped, 0
            if dropped:
                said = {
                    "levelname": "WARNING",
                    "name": __name__,
                    "msg": f"{dropped} lines were dropped: nobody read them",
                }
                records.append(logging.makeLogRecord(said))
            text = "".join(map(self._line, records))
            # Not `sys.stderr`: while this waited with its lock, the process could not exit.
            with (
                suppress(OSError),  # There is nowhere left to say so.
                self._in_turn(),
                open(_STDERR, "w", encoding="utf-8", errors="backslashreplace", closefd=False) as stream,
            ):
                stream.write(text)
            if not self._waiting:
                self._written.set()
            time.sleep(_PAUSE_SECONDS)

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """A pipe keeps only short writes whole. The lock ends with a process that dies."""
        if self._turns is None:
            yield
            return
        os.lockf(self._turns, os.F_LOCK, 0)
        try:
            yield
        finally:
            os.lockf(self._turns, os.F_ULOCK, 0)

    def _line(self, record: logging.LogRecord) -> str:
        if self._worker:
            record.ids = {**getattr(record, "ids", {}), **self._worker}
        try:
            return f"{self.format(record)}\n"
        except Exception:
            self.handleError(record)
            return ""
