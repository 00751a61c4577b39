"""Traces: who was called in a run, for how long, and what failed."""

import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

_PROMPT_SHOWN = 200


def local_time(seconds: float | None = None) -> str:
    """ISO 8601 with milliseconds and the zone: of now, or of a time since the epoch."""
    whole, fraction = divmod(seconds or time.time(), 1)
    text = _local_second(whole)
    return f"{text[:19]}.{int(fraction * 1000):03}{text[19:]}"


@lru_cache(maxsize=1)
def _local_second(seconds: float) -> str:
    """Finding the zone is slow."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat()


@dataclass
class Span:
    """One agent call. Its status is `ok`, `error` or `timeout`."""

    agent: str
    status: str
    duration_ms: float
    kind: str = "agent"
    error: str | None = None
    at: str = field(default_factory=local_time)
    """When it ended."""

    def as_dict(self) -> dict[str, Any]:
        return _without_none(vars(self) | {"duration_ms": round(self.duration_ms, 1)})


@dataclass
class Task:
    """One record of a run's `rounds`, or one task of a supervisor's plan. Its status is `ok` or `error`."""

    name: str
    kind: str
    status: str = "ok"
    agent: str | None = None

    def as_dict(self) -> dict[str, Any]:
        return _without_none(vars(self))


def _without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


class Trace:
    def __init__(self, prompt: str, strategy: str, session_id: str | None = None) -> None:
        self.run_id = secrets.token_hex(6)
        self.prompt = str(prompt)[:_PROMPT_SHOWN]
        self.strategy = strategy
        self.session_id = session_id
        self.status = "running"
        self.started_at = local_time()
        self.finished_at: str | None = None
        self.error: str | None = None
        self.spans: list[Span] = []
        self.tasks: list[Task] = []
        self.partial: Sequence[Mapping[str, Any]] = ()
        """What was finished, where a budget stopped the run."""

    def finish(self, error: object = None) -> None:
        self.finished_at = local_time()
        self.error = None if error is None else str(error)
        self.status = "ok" if error is None else "error"

    def summary(self) -> dict[str, Any]:
        shown = ("run_id", "strategy", "status", "prompt", "session_id", "started_at", "finished_at")
        return {name: getattr(self, name) for name in shown} | {
            "spans": len(self.spans),
            "span_errors": sum(span.status != "ok" for span in self.spans),
            "tasks": len(self.tasks),
            "error": self.error,
        }

    def details(self) -> dict[str, Any]:
        """What `to_dict` has beyond the summary."""
        return {
            "span_list": [span.as_dict() for span in self.spans],
            "task_list": [task.as_dict() for task in self.tasks],
        } | ({"partial": list(self.partial)} if self.partial else {})

    def to_dict(self) -> dict[str, Any]:
        return self.summary() | self.details()


class RunRegistry:
    """The latest `limit` traces, each for `max_age_seconds`. Thread-safe."""

    def __init__(self, limit: int = 100, max_age_seconds: float = 7 * 24 * 3600) -> None:
        self.limit = limit
        self.max_age_seconds = max_age_seconds
        self._traces: dict[str, tuple[float, Trace]] = {}
        self._lock = threading.Lock()

    def record(self, trace: Trace) -> None:
        """Recording it again changes nothing."""
        with self._lock:
            self._traces.setdefault(trace.run_id, (time.monotonic(), trace))
            while len(self._traces) > max(self.limit, 1):
                del self._traces[next(iter(self._traces))]

    def get(self, run_id: str) -> Trace | None:
        return self._live().get(run_id)

    def recent(self, limit: int = 20) -> list[dict[str, Any]]:
        """Summaries, newest first."""
        return [trace.summary() for trace in list(reversed(self._live().values()))[: max(limit, 0)]]

    def cleanup(self, max_age_seconds: float) -> int:
        """Remove those of that age or more, and say how many."""
        now = time.monotonic()
        with self._lock:
            old = [run_id for run_id, (recorded, _) in self._traces.items() if now - recorded >= max_age_seconds]
            for run_id in old:
                del self._traces[run_id]
        return len(old)

    def __len__(self) -> int:
        return len(self._live())

    def _live(self) -> dict[str, Trace]:
        self.cleanup(self.max_age_seconds)
        with self._lock:
            return {run_id: trace for run_id, (_, trace) in self._traces.items()}


class Stopwatch:
    """It is made when the turn is asked for. All its figures are seconds."""

    __slots__ = ("_asked", "_started", "first_token")

    def __init__(self) -> None:
        self._asked = time.monotonic()
        self._started: float | None = None
        self.first_token: float | None = None

    @property
    def has_started(self) -> bool:
        return self._started is not None

    @property
    def waited(self) -> float:
        return (self._started or time.monotonic()) - self._asked

    @property
    def elapsed(self) -> float:
        """Since it started."""
        return 0 if self._started is None else time.monotonic() - self._started

    def start(self) -> None:
        self._started = time.monotonic()

    def mark_token(self) -> None:
        if self.first_token is None:
            self.first_token = self.elapsed
