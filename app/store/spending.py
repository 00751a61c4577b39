"""What each caller has spent, by UTC day and by model, and the lifetime totals of the coordinator's agents."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

from sqlalchemy import Table, TextClause, bindparam, delete, func, select, text

from app.store.connection import Connection, Row
from app.store.tables import spending, tallies
from muster.run.state import RunState
from muster.usage import Usage

_COUNTERS = [column.name for column in tallies.c if not column.primary_key]
_COUNTER_OF = {"ok": "ok", "error": "errors", "timeout": "timeouts"}
_READ = select(tallies).where(tallies.c.scope == bindparam("scope"))

_UNNAMED = "unknown"
_OF_DAY = select(
    func.coalesce(func.sum(spending.c.total_tokens), 0), func.coalesce(func.sum(spending.c.cost), 0)
).where(spending.c.owner == bindparam("owner"), spending.c.day == bindparam("day"))


def increment_statement(table: Table) -> TextClause:
    """Inserts a row or, where its primary key is there, adds to each of the other columns."""
    keys = [column.name for column in table.primary_key]
    counters = [column.name for column in table.c if not column.primary_key]
    sums = ", ".join(f"{name} = {table.name}.{name} + excluded.{name}" for name in counters)
    # SQLite and PostgreSQL spell this alike, where SQLAlchemy has a construct for each.
    return text(
        f"INSERT INTO {table.name} ({', '.join(keys + counters)}) VALUES (:{', :'.join(keys + counters)}) "
        f"ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {sums}"
    )


_ADD_AGENT_TOTALS = increment_statement(tallies)


def agent_totals(db: Connection, scope: str) -> Mapping[str, Counter[str]]:
    """By agent. One that was never called has zeroes."""
    rows = db.rows(_READ, {"scope": scope})
    return defaultdict(Counter, {row.agent: Counter({name: getattr(row, name) for name in _COUNTERS}) for row in rows})


def add_agent_totals(db: Connection, scope: str, state: RunState, names: Mapping[str, str] | None = None) -> None:
    """Count a run's calls. With `names`, only those of these agents, each under the name that it maps to."""
    by_agent: defaultdict[str, Counter[Any]] = defaultdict(Counter)
    for turn in state.calls:
        span = turn.span()
        by_agent[span.agent].update({_COUNTER_OF[span.status]: 1, "total_ms": span.duration_ms} | turn.usage.counts())
    for agent in state.cache_hits:
        by_agent[agent]["cache_hits"] += 1
    counted = sorted(
        (agent if names is None else names[agent], agent) for agent in by_agent if names is None or agent in names
    )
    if counted:
        db.execute(
            _ADD_AGENT_TOTALS,
            [{"scope": scope, "agent": name} | {c: by_agent[agent][c] for c in _COUNTERS} for name, agent in counted],
        )


def reset_agent_totals(db: Connection, scope: str, agent: str) -> None:
    db.execute(delete(tallies).filter_by(scope=scope, agent=agent))


_ADD = increment_statement(spending)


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
