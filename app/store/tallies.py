"""The lifetime counters of the coordinator's agents."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from sqlalchemy import Connection, bindparam, delete, select

from app.store.counters import adding_to
from app.store.tables import tallies

_COUNTERS = [column.name for column in tallies.c if not column.primary_key]
_READ = select(tallies).where(tallies.c.scope == bindparam("scope"))
_ADD = adding_to(tallies)


def read(db: Connection, scope: str) -> Mapping[str, Counter[str]]:
    """By agent. One that was never called has zeroes."""
    rows = db.execute(_READ, {"scope": scope}).mappings()
    return defaultdict(Counter, {row["agent"]: Counter({name: row[name] for name in _COUNTERS}) for row in rows})


def add(db: Connection, scope: str, by_agent: Mapping[str, Counter[str]]) -> None:
    rows = [{"scope": scope, "agent": agent} | {c: more[c] for c in _COUNTERS} for agent, more in by_agent.items()]
    if rows:
        db.execute(_ADD, rows)


def reset(db: Connection, scope: str, agent: str) -> None:
    db.execute(delete(tallies).filter_by(scope=scope, agent=agent))
