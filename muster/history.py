"""A lasting record of finished runs, as a file of JSON lines."""

import json
import os
import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

_BLOCK_BYTES = 64 * 1024


class RunHistory:
    """The file is made at once, with its parents, and only its owner can read it. Thread-safe."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self._file = Path(path)
        self._file.parent.mkdir(parents=True, exist_ok=True)
        if not self._file.exists():
            self._file.touch(mode=0o600)
        self._lock = threading.Lock()
        self._count = sum(1 for _ in self._newest_first())

    def append(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """The record as it was stored, with its `index` and `timestamp`."""
        with self._lock, open(self._file, "a+b", opener=_private) as file:
            last = next((each["index"] for each in self.recent(1) if isinstance(each.get("index"), int)), self._count)
            now = datetime.now().astimezone().isoformat(timespec="seconds")
            stored = {**record, "index": last + 1, "timestamp": now}
            line = json.dumps(stored, ensure_ascii=False, default=str).encode(errors="backslashreplace") + b"\n"
            # A crash may have left half a line, which must not take this record with it.
            file.seek(max(file.tell() - 1, 0))
            file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)
            self._count += 1
        return stored

    def recent(self, limit: int = 20) -> list[dict[str, Any]]:
        """Newest first. A line that cannot be read is skipped."""
        with closing(self._newest_first()) as records:
            return list(islice(records, max(limit, 0)))

    def clear(self) -> None:
        """The next index is 1 again."""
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
    """So that the latest records of a long history cost no more than those of a short one."""
    end, rest = file.seek(0, os.SEEK_END), b""
    while end:
        start = file.seek(max(end - max(_BLOCK_BYTES, len(rest)), 0))
        rest, *lines = (file.read(end - start) + rest).split(b"\n")
        yield from reversed(lines)
        end = start
    yield rest


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
