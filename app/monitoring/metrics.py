"""This process's Prometheus metrics, and the log line that each request, turn and run gets as it ends.

A label's values come from our code or from the config, never from a caller.
"""

import asyncio
import logging
from collections.abc import Iterable
from typing import Literal

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from muster.run.turn import Turn
from muster.usage import Usage

LAG_PAUSE_SECONDS = 0.25
_OTHER_MODEL = "other"
_WAITS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)

disable_created_metrics()  # type: ignore[no-untyped-call]
registry = CollectorRegistry()
ProcessCollector(registry=registry)

logger = logging.getLogger("activity")
texts = logging.getLogger("activity.texts")
"""When this logger's level is DEBUG, a turn's log line includes its prompt and its answer."""

_ERROR_SHOWN = 300
_TEXT_SHOWN = 2000


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"muster_{name}", meaning, labels, registry=registry)


def _gauge(name: str, meaning: str, of_workers: Literal["livesum", "livemostrecent"] = "livesum") -> Gauge:
    return Gauge(f"muster_{name}", meaning, registry=registry, multiprocess_mode=of_workers)


def _seconds(name: str, meaning: str, *labels: str) -> Histogram:
    return Histogram(f"muster_{name}_seconds", meaning, labels, registry=registry, buckets=_WAITS)


requests = _counter("requests", "HTTP requests that have ended.", "route", "status")
turns = _counter("turns", "Turns that have ended.", "part", "outcome")
runs = _counter("runs", "Runs that have ended.", "strategy", "outcome")
tokens = _counter("tokens", "Tokens spent. `cached` is a part of `input`.", "model", "type")
cost = _counter("cost", "By the models' prices.", "model")
provider_errors = _counter("provider_errors", "Tries of a model call that failed, retried ones included.", "model")
upstream_errors = _counter("upstream_errors", "Calls to a remote upstream that failed.", "kind")
queue_wait = _seconds("queue_wait", "How long a turn waited for its thread, its team or a slot.", "part")
first_token = _seconds("first_token", "From the end of a turn's wait to its first text.", "part")
turn_time = _seconds("turn", "From the end of a turn's wait to its end.", "part")
loop_lag = _seconds("event_loop_lag", "How late a timer fires.")
notices_waiting = _gauge(
    "notices_waiting", "Notices that are stored and not yet in their thread, of all replicas.", "livemostrecent"
)
in_flight = _gauge("work_in_flight", "Turns and runs that count towards limits.turns.")
tasks = _gauge("asyncio_tasks", "Tasks on the event loop.")

_models: set[str] = set()


def name_models(names: Iterable[str]) -> None:
    """Register the config's models as label values.

    Any other model, such as a registered agent's, counts as `other`.
    """
    _models.update(names)


def model_label(name: str) -> str:
    return name if name in _models else _OTHER_MODEL


def count_spending(charges: Iterable[Usage]) -> None:
    for charge in charges:
        model, written = model_label(charge.model), charge.total_tokens - charge.prompt_tokens
        cached = ("cached", charge.cached_tokens), ("cache_write", charge.cache_write_tokens)
        for kind, count in (("input", charge.prompt_tokens), ("output", written), *cached):
            if count > 0:
                tokens.labels(model, kind).inc(count)
        if charge.cost > 0:
            cost.labels(model).inc(charge.cost)


def measure_work(work_in_flight: int) -> None:
    in_flight.set(work_in_flight)
    tasks.set(len(asyncio.all_tasks()))


async def measure_lag() -> None:
    """Sleep briefly, and record how late the event loop woke this task."""
    now = asyncio.get_running_loop().time
    due = now() + LAG_PAUSE_SECONDS
    await asyncio.sleep(LAG_PAUSE_SECONDS)
    loop_lag.observe(max(now() - due, 0))


def request_ended(route: str, method: str, path: str, status: int, seconds: float, client: str, *, quiet: bool) -> None:
    """Count and log a finished request. With `quiet`, it is logged at the debug level."""
    requests.labels(route, status).inc()
    fields = {"method": method, "path": path, "status": status, "ms": _ms(seconds), "client": client}
    level = logging.WARNING if status >= 500 else logging.DEBUG if quiet else logging.INFO
    logger.log(level, "request", extra={"fields": fields})


def turn_ended(part: str, turn: Turn, outcome: str, result: object) -> None:
    """Count and log a finished turn. `result` is its answer if `outcome` is `succeeded`, and otherwise its error."""
    stopwatch, charges = turn.stopwatch, turn.charges
    turns.labels(part, outcome).inc()
    count_spending(charges)
    queue_wait.labels(part).observe(stopwatch.waited)
    fields: dict[str, object] = {"turn": turn.id, "agent": turn.spec.agent, "part": part, "outcome": outcome}
    fields |= {"tokens": sum(charge.total_tokens for charge in charges), "waited_ms": _ms(stopwatch.waited)}
    if stopwatch.first_token is not None:
        first_token.labels(part).observe(stopwatch.first_token)
        fields["first_token_ms"] = _ms(stopwatch.first_token)
    if stopwatch.has_started:
        turn_time.labels(part).observe(stopwatch.elapsed)
        fields["ms"] = _ms(stopwatch.elapsed)
    if outcome != "succeeded":
        fields["error"] = str(result)[:_ERROR_SHOWN]
    if texts.level == logging.DEBUG:
        fields["prompt"] = str(turn.spec.message)[:_TEXT_SHOWN]
        fields |= {"answer": str(result)[:_TEXT_SHOWN]} if outcome == "succeeded" else {}
    logger.log(logging.WARNING if outcome == "failed" else logging.INFO, "turn", extra={"fields": fields})


def run_ended(run_id: str, strategy: str, outcome: str) -> None:
    runs.labels(strategy, outcome).inc()
    logger.log(
        logging.WARNING if outcome == "failed" else logging.INFO,
        "run",
        extra={"fields": {"run": run_id, "strategy": strategy, "outcome": outcome}},
    )


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
