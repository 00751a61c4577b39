"""What each caller has spent, by UTC day and by model."""

from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from typing import Any

from sqlalchemy import bindparam, func, select

from app.store.connection import Connection, Row
from app.store.counters import increment_statement
from app.store.tables import spending
from muster.usage import Usage

_UNNAMED = "unknown"
_ADD = increment_statement(spending)
_OF_DAY = select(
    func.coalesce(func.sum(spending.c.total_tokens), 0), func.coalesce(func.sum(spending.c.cost), 0)
).where(spending.c.owner == bindparam("owner"), spending.c.day == bindparam("day"))


def today() -> date:
    return datetime.now(UTC).date()


def add(db: Connection, owner: str, charges: Iterable[Usage], *, as_calls: bool = True) -> None:
    """Each of `charges` is one model call. One that was lost with its process adds its estimate, and is not counted."""
    by_model: dict[str, list[Usage]] = {}
    for charge in charges:
        by_model.setdefault(charge.model or _UNNAMED, []).append(charge)
    if by_model:
        db.execute(
            _ADD,
            [
                _row(owner, model, calls) | ({} if as_calls else {"calls": 0})
                for model, calls in sorted(by_model.items())
            ],
        )


def of_today(db: Connection, owner: str) -> tuple[int, float]:
    """Tokens and cost."""
    tokens, cost = db.rows(_OF_DAY, {"owner": owner, "day": today().isoformat()})[0]
    return int(tokens), float(cost)


def between(db: Connection, first: date, last: date, owner: str | None) -> Sequence[Row]:
    """Of one caller, or of all. The latest day comes first."""
    query = select(spending).where(spending.c.day.between(first.isoformat(), last.isoformat()))
    query = query if owner is None else query.where(spending.c.owner == owner)
    return db.rows(query.order_by(spending.c.day.desc(), spending.c.owner, spending.c.model))


def _row(owner: str, model: str, calls: Sequence[Usage]) -> dict[str, Any]:
    total = sum(calls, Usage())
    counted = {"calls": len(calls), "cost": total.cost} | total.counts()
    counted |= {"cached_tokens": total.cached_tokens, "cache_write_tokens": total.cache_write_tokens}
    return {"owner": owner, "day": today().isoformat(), "model": model} | counted
