"""Where the log goes, and how its lines are written.

No line shows a secret, and no text in one can begin another or steer a terminal. A server writes the log from a
thread of its own, so that a slow terminal or a full pipe does not hold up requests.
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

_STDERR = 2
_PAUSE_SECONDS = 0.05
_MOST_WAITING = 20_000
_FLUSH_SECONDS = 2

_PLAIN = re.compile(r"[\w./:@-]+")


if TYPE_CHECKING:
    from app.settings.schema import Logging

_OUR_LOGGERS = ("app", "activity", "uvicorn")
"""Of the libraries there are only warnings: their other lines may show a provider's URL."""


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
        record.ids = log_context.current()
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


class CommandFormat(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(levelname)-9s %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return indented(masked(super().format(record)))


class TextFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        words = [f"{name}={_word(value)}" for name, value in _fields(record).items()]
        line = escaped(" ".join([_time(record), record.levelname.ljust(7), masked(record.getMessage()), *words]))
        stack = without_secrets(self.formatException(record.exc_info)).split("\n") if record.exc_info else ()
        return "\n    ".join([line, *map(escaped, stack)])


class JsonFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time(record), "level": record.levelname.lower(), "logger": record.name}
        line |= {"message": record.getMessage(), **_fields(record)}  # type: ignore[dict-item]
        if record.exc_info:
            line["stack"] = without_secrets(self.formatException(record.exc_info))
        return json.dumps({name: masked(value) if isinstance(value, str) else value for name, value in line.items()})


def mask_arguments(record: logging.LogRecord) -> bool:
    """For a logger that has a formatter of its own."""
    if isinstance(record.args, tuple):
        record.args = tuple(masked(each) if isinstance(each, str) else each for each in record.args)
    return True


def _fields(record: logging.LogRecord) -> Mapping[str, object]:
    """Its own, and then the ids that those lack."""
    own = getattr(record, "fields", {})
    return own | {name: value for name, value in getattr(record, "ids", {}).items() if name not in own}


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _word(value: object) -> object:
    if not isinstance(value, str) or value.isalnum():
        return value
    return text if _PLAIN.fullmatch(text := masked(value)) else json.dumps(text, ensure_ascii=False)


def log_to_stderr() -> None:
    """For a command."""
    handler = logging.StreamHandler()
    handler.setFormatter(CommandFormat())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("app").setLevel(logging.INFO)
    logging.getLogger("activity").setLevel(logging.ERROR)  # A command shows its turns itself.


def log_as_server(settings: "Logging", worker: str | None = None, lock: Path | None = None) -> None:
    """A program that has set up logging itself keeps its handlers.

    Among several workers, each line names its `worker`, and all take turns to write by locking the file `lock`.
    """
    handler = BatchingHandler(worker, lock)
    handler.setFormatter(JsonFormat() if settings.format == "json" else TextFormat())
    logging.root.handlers = [each for each in logging.root.handlers if not isinstance(each.formatter, CommandFormat)]
    logging.basicConfig(handlers=[handler])
    for name in _OUR_LOGGERS:
        logging.getLogger(name).setLevel(settings.level.upper())
    logging.getLogger("activity.texts").setLevel(logging.DEBUG if settings.prompts else logging.NOTSET)
    # Under plain `uvicorn`, which has an access log of its own.
    logging.getLogger("uvicorn.access").addFilter(mask_arguments)
