"""The lifetime counters of the coordinator's agents."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from sqlalchemy import bindparam, delete, select

from app.store.connection import Connection
from app.store.counters import increment_statement
from app.store.tables import tallies
from muster.run.state import RunState

_COUNTERS = [column.name for column in tallies.c if not column.primary_key]
_COUNTER_OF = {"ok": "ok", "error": "errors", "timeout": "timeouts"}
_READ = select(tallies).where(tallies.c.scope == bindparam("scope"))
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
