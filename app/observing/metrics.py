"""This process's Prometheus metrics. A label's values come from our code or from the config, never from a caller."""

import asyncio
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

from muster.usage import Usage

LAG_PAUSE_SECONDS = 0.25
_OTHER_MODEL = "other"
_WAITS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)

disable_created_metrics()  # type: ignore[no-untyped-call]
registry = CollectorRegistry()
ProcessCollector(registry=registry)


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
    """Those of the config. Any other, as of a registered agent, is counted as `other`."""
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
    now = asyncio.get_running_loop().time
    due = now() + LAG_PAUSE_SECONDS
    await asyncio.sleep(LAG_PAUSE_SECONDS)
    loop_lag.observe(max(now() - due, 0))
