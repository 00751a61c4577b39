"""Sets up logging: where the log goes, and how its lines are formatted.

Secrets are masked, and control characters cannot forge a line or affect a terminal. A server writes the log from a
separate thread, so that a slow terminal or a full pipe does not hold up requests.
"""

import json
import logging
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from app.adapters.text import escaped, indented
from app.monitoring import log_context
from muster.security import masked, without_secrets

if TYPE_CHECKING:
    from app.settings.schema import Logging

_STDERR = 2
_PAUSE_SECONDS = 0.05
_MOST_WAITING = 20_000
_FLUSH_SECONDS = 2

_NEEDS_NO_QUOTES = re.compile(r"[\w./:@-]+")


_OUR_LOGGERS = ("app", "activity", "uvicorn")
"""The loggers that follow `logging.level`. Other libraries log only warnings, as their lines may show a provider's
URL."""


def log_to_stderr() -> None:
    """Set up logging for a command."""
    handler = logging.StreamHandler()
    handler.setFormatter(CommandFormat())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("app").setLevel(logging.INFO)
    logging.getLogger("activity").setLevel(logging.ERROR)  # A command shows its turns itself.


def log_as_server(settings: "Logging", worker: str | None = None, lock: Path | None = None) -> None:
    """Set up logging for a server. A program that has set up logging itself keeps its handlers.

    With several workers, each line names its `worker`, and they take turns to write by locking the file `lock`.
    """
    handler = BatchingHandler(worker, lock)
    handler.setFormatter(JsonFormat() if settings.format == "json" else TextFormat())
    logging.root.handlers = [each for each in logging.root.handlers if not isinstance(each.formatter, CommandFormat)]
    logging.basicConfig(handlers=[handler])
    for name in _OUR_LOGGERS:
        logging.getLogger(name).setLevel(settings.level.upper())
    logging.getLogger("activity.texts").setLevel(logging.DEBUG if settings.prompts else logging.NOTSET)
    # Plain `uvicorn` has an access log of its own.
    logging.getLogger("uvicorn.access").addFilter(mask_arguments)


class BatchingHandler(logging.Handler):
    """Writes log lines to standard error in batches, from a background thread.

    Once `_MOST_WAITING` lines are queued, further ones are dropped, and a warning says how many.
    """

    def __init__(self, worker: str | None = None, lock: Path | None = None) -> None:
        super().__init__()
        self._worker = {"worker": worker} if worker else None
        self._lock_file = os.open(lock, os.O_WRONLY | os.O_CREAT, 0o600) if lock else None
        self._waiting = deque[logging.LogRecord]()
        self._dropped = 0
        self._due, self._written = threading.Event(), threading.Event()
        threading.Thread(target=self._write_batches, name="muster-log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        record.ids = log_context.current()
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(record)
        else:
            self._dropped += 1
        if not self._due.is_set():
            self._due.set()

    def flush(self) -> None:
        """Wait briefly for the queued lines to be written. `logging` calls this as the process exits."""
        self._written.clear()
        self._due.set()
        self._written.wait(_FLUSH_SECONDS)

    def _write_batches(self) -> None:
        while self._due.wait():
            self._due.clear()
            records = [self._waiting.popleft() for _ in range(len(self._waiting))]
            dropped, self._dropped = self._dropped, 0
            if dropped:
                warning = {
                    "levelname": "WARNING",
                    "name": __name__,
                    "msg": f"{dropped} lines were dropped: nobody read them",
                }
                records.append(logging.makeLogRecord(warning))
            text = "".join(map(self._line, records))
            # Not `sys.stderr`: a blocked write would hold its lock, and the process could not exit.
            with (
                suppress(OSError),  # There is nowhere left to report the error.
                self._locked(),
                open(_STDERR, "w", encoding="utf-8", errors="backslashreplace", closefd=False) as stream,
            ):
                stream.write(text)
            if not self._waiting:
                self._written.set()
            time.sleep(_PAUSE_SECONDS)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the workers' shared lock, as only short writes to a pipe are atomic. A process that dies releases it."""
        if self._lock_file is None:
            yield
            return
        os.lockf(self._lock_file, os.F_LOCK, 0)
        try:
            yield
        finally:
            os.lockf(self._lock_file, os.F_ULOCK, 0)

    def _line(self, record: logging.LogRecord) -> str:
        if self._worker:
            record.ids = {**getattr(record, "ids", {}), **self._worker}
        try:
            return f"{self.format(record)}\n"
        except Exception:
            self.handleError(record)
            return ""


class CommandFormat(logging.Formatter):
    """The log format of a command: the level and the message, with secrets masked."""

    def __init__(self) -> None:
        super().__init__("%(levelname)-9s %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return indented(masked(super().format(record)))


class TextFormat(logging.Formatter):
    """A server's text format: the time, the level, the message and `name=value` fields, on one line."""

    def format(self, record: logging.LogRecord) -> str:
        words = [f"{name}={_field_value(value)}" for name, value in _fields(record).items()]
        line = escaped(" ".join([_time(record), record.levelname.ljust(7), masked(record.getMessage()), *words]))
        stack = without_secrets(self.formatException(record.exc_info)).split("\n") if record.exc_info else ()
        return "\n    ".join([line, *map(escaped, stack)])


class JsonFormat(logging.Formatter):
    """A server's JSON format: one object on each line."""

    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time(record), "level": record.levelname.lower(), "logger": record.name}
        line |= {"message": record.getMessage(), **_fields(record)}  # type: ignore[dict-item]
        if record.exc_info:
            line["stack"] = without_secrets(self.formatException(record.exc_info))
        return json.dumps({name: masked(value) if isinstance(value, str) else value for name, value in line.items()})


def mask_arguments(record: logging.LogRecord) -> bool:
    """Mask the secrets in a record's arguments. This is a filter for loggers that do not use our formatters."""
    if isinstance(record.args, tuple):
        record.args = tuple(masked(each) if isinstance(each, str) else each for each in record.args)
    return True


def _fields(record: logging.LogRecord) -> Mapping[str, object]:
    """Return the record's own fields, followed by the context ids that they do not already include."""
    own = getattr(record, "fields", {})
    return own | {name: value for name, value in getattr(record, "ids", {}).items() if name not in own}


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _field_value(value: object) -> object:
    if not isinstance(value, str) or value.isalnum():
        return value
    return text if _NEEDS_NO_QUOTES.fullmatch(text := masked(value)) else json.dumps(text, ensure_ascii=False)
