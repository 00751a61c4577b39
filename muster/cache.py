"""Keeps models' replies, so that the same request is paid for once."""

import hashlib
import json
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

_IGNORED_FIELDS = {"api_key", "backoff", "retries", "timeout"}


def request_fingerprint(**fields: Any) -> str:
    """Return the hex SHA-256 of the fields that affect an answer. It is the same in any order and any process."""
    shaping = {name: value for name, value in fields.items() if name not in _IGNORED_FIELDS}
    return hashlib.sha256(json.dumps(shaping, sort_keys=True, default=str).encode()).hexdigest()


class ResponseCache:
    """A thread-safe LRU cache of `maxsize` entries. Each lasts `ttl` seconds, or for ever if `ttl` is None."""

    def __init__(
        self, maxsize: int = 128, ttl: float | None = None, *, clock: Callable[[], float] = time.monotonic
    ) -> None:
        if ttl is not None and ttl <= 0:
            raise ValueError("ttl must be above 0. Give None for entries that never expire.")
        self.maxsize = max(int(maxsize), 1)
        self.ttl = ttl
        self._clock = clock
        # cachetools drops expired entries silently, and a read here must count them.
        self._entries: OrderedDict[Hashable, tuple[float, Any]] = OrderedDict()
        self._counts: Counter[str] = Counter(hits=0, misses=0, expired=0, evictions=0)
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        """Return the cached value, or None on a miss."""
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry and self.ttl is not None and self._clock() - entry[0] >= self.ttl:
                self._counts["expired"] += 1
                entry = None
            self._counts["hits" if entry else "misses"] += 1
            if entry is None:
                return None
            self._entries[key] = entry
            return entry[1]

    def put(self, key: Hashable, value: Any) -> None:
        with self._lock:
            self._entries[key] = (self._clock(), value)
            self._entries.move_to_end(key)
            while len(self._entries) > self.maxsize:
                self._entries.popitem(last=False)
                self._counts["evictions"] += 1

    def clear(self) -> None:
        """Remove all entries, and keep the counters."""
        with self._lock:
            self._entries.clear()

    def stats(self) -> dict[str, Any]:
        with self._lock:
            return {"size": len(self), "maxsize": self.maxsize, "ttl": self.ttl, **self._counts}

    def __len__(self) -> int:
        return len(self._entries)
