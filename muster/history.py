"""A lasting record of finished runs, as a file of JSON lines."""

import asyncio
import json
import logging
import os
import sys
import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from muster.context import truncate

logger = logging.getLogger(__name__)

_BLOCK_BYTES = 64 * 1024


class RunHistory:
    """A thread- and process-safe log of runs.

    The file is created at once, with its folders, and is private to its owner.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self._file = Path(path)
        self._file.parent.mkdir(parents=True, exist_ok=True)
        if not self._file.exists():
            self._file.touch(mode=0o600)
        self._lock = threading.Lock()
        self._count = sum(1 for _ in self._newest_first())

    def append(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Append a record, and return it as it was stored, with its `index` and `timestamp`."""
        with self._lock, open(self._file, "a+b", opener=_private) as file:
            _lock_until_closed(file)
            last = next((each["index"] for each in self.recent(1) if isinstance(each.get("index"), int)), self._count)
            now = datetime.now().astimezone().isoformat(timespec="seconds")
            stored = {**record, "index": last + 1, "timestamp": now}
            line = json.dumps(stored, ensure_ascii=False, default=str).encode(errors="backslashreplace") + b"\n"
            # A crash may have left half a line, which must not take this record with it.
            file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
            file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)
            self._count += 1
        return stored

    def recent(self, limit: int = 20) -> list[dict[str, Any]]:
        """Return the latest records, newest first. Unreadable lines are skipped."""
        with closing(self._newest_first()) as records:
            return list(islice(records, max(limit, 0)))

    def clear(self) -> None:
        """Remove all records, so that the next index is 1."""
        with self._lock:
            open(self._file, "wb", opener=_private).close()
            self._count = 0

    def __len__(self) -> int:
        return self._count

    def _newest_first(self) -> Generator[dict[str, Any]]:
        with suppress(FileNotFoundError), self._file.open("rb") as file:
            for line in _lines_backwards(file):
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    continue
                if isinstance(record, dict):
                    yield record


def _lines_backwards(file: BinaryIO) -> Iterator[bytes]:
    """Yield lines from the end, so that reading the latest records costs the same however long the file is."""
    end, rest = file.seek(0, os.SEEK_END), b""
    while end:
        start = file.seek(max(end - max(_BLOCK_BYTES, len(rest)), 0))
        rest, *lines = (file.read(end - start) + rest).split(b"\n")
        yield from reversed(lines)
        end = start
    yield rest


def _lock_until_closed(file: BinaryIO) -> None:
    """Lock the file, so that two processes cannot give their records the same index."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(file, fcntl.LOCK_EX)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@dataclass(frozen=True, slots=True)
class HistoryWriter:
    """Writes runs' results to a `RunHistory`, if there is one, and reads them back, off the event loop."""

    history: RunHistory | None = None
    prompt_limit: int | None = None
    final_limit: int | None = None
    """How many characters of the prompt and of the answer are kept. 0 keeps none."""

    async def add(self, result: Mapping[str, Any], session_id: str | None, **more: object) -> None:
        """Record a run, unless it failed. A write error is only logged, so that the run keeps its result."""
        meta = result["meta"]
        if self.history is None or meta["status"] == "failed":
            return
        record = {
            "strategy": result["strategy"],
            "prompt": _kept(result["prompt"], self.prompt_limit),
            "final": _kept(result["final"], self.final_limit),
            "rounds": len(result["rounds"]),
            "session_id": session_id,
            "elapsed_seconds": meta["elapsed_seconds"],
            "run_id": meta["run_id"],
        }
        try:
            await asyncio.to_thread(self.history.append, record | more)
        except OSError as error:
            logger.error("Run %s is missing from the history: %s", meta["run_id"], error.strerror)

    async def latest(self, limit: int) -> dict[str, Any]:
        if self.history is None:
            return {"records": [], "enabled": False}
        return {"records": await asyncio.to_thread(self.history.recent, limit)}


def _kept(text: str, limit: int | None) -> str:
    return "" if limit == 0 else truncate(text, limit)
