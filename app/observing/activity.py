"""Tells of each request, turn and run as it ends: one line in the log, and its metrics."""

import logging

from app.observing import metrics
from muster.run.turn import Turn

logger = logging.getLogger("activity")
texts = logging.getLogger("activity.texts")
"""Its level says whether a turn's line has its message and its answer."""

_ERROR_SHOWN = 300
_TEXT_SHOWN = 2000


def request_ended(route: str, method: str, path: str, status: int, seconds: float, client: str, *, quiet: bool) -> None:
    metrics.requests.labels(route, status).inc()
    fields = {"method": method, "path": path, "status": status, "ms": _ms(seconds), "client": client}
    level = logging.WARNING if status >= 500 else logging.DEBUG if quiet else logging.INFO
    logger.log(level, "request", extra={"fields": fields})


def turn_ended(part: str, turn: Turn, outcome: str, result: object) -> None:
    """`result` is its answer where it has `succeeded`, and otherwise its error."""
    watch, charges = turn.watch, turn.charges
    metrics.turns.labels(part, outcome).inc()
    metrics.count_spending(charges)
    metrics.queue_wait.labels(part).observe(watch.waited)
    fields: dict[str, object] = {"turn": turn.id, "agent": turn.spec.agent, "part": part, "outcome": outcome}
    fields |= {"tokens": sum(charge.total_tokens for charge in charges), "waited_ms": _ms(watch.waited)}
    if watch.first_token is not None:
        metrics.first_token.labels(part).observe(watch.first_token)
        fields["first_token_ms"] = _ms(watch.first_token)
    if watch.has_started:
        metrics.turn_time.labels(part).observe(watch.elapsed)
        fields["ms"] = _ms(watch.elapsed)
    if outcome != "succeeded":
        fields["error"] = str(result)[:_ERROR_SHOWN]
    if texts.level == logging.DEBUG:
        fields["prompt"] = str(turn.spec.message)[:_TEXT_SHOWN]
        fields |= {"answer": str(result)[:_TEXT_SHOWN]} if outcome == "succeeded" else {}
    logger.log(logging.WARNING if outcome == "failed" else logging.INFO, "turn", extra={"fields": fields})


def run_ended(run_id: str, strategy: str, outcome: str) -> None:
    metrics.runs.labels(strategy, outcome).inc()
    logger.log(
        logging.WARNING if outcome == "failed" else logging.INFO,
        "run",
        extra={"fields": {"run": run_id, "strategy": strategy, "outcome": outcome}},
    )


def _ms(seconds: float) -> int:
    return round(seconds * 1000)
