"""A run's events. They are numbered from 1 with no gap, and stored as the JSON that readers are sent."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select

from app.store.tables import run_events

DELTA = "turn.delta"


class StoredEvent(NamedTuple):
    id: int
    type: str
    data: str


_ADD = insert(run_events)
_AFTER = (
    select(run_events.c.id, run_events.c.type, run_events.c.data)
    .where(run_events.c.run_id == bindparam("run_id"), run_events.c.id > bindparam("after"))
    .order_by(run_events.c.id)
)
_PAGE = _AFTER.limit(bindparam("most"))
_DELTAS = _AFTER.where(run_events.c.type == DELTA)
_MILESTONES = _AFTER.where(run_events.c.type != DELTA)


def add(db: Connection, run_id: str, events: Sequence[StoredEvent]) -> None:
    db.execute(_ADD, [{"run_id": run_id} | event._asdict() for event in events])


def page(db: Connection, run_id: str, after: int, most: int) -> list[StoredEvent]:
    return list(map(StoredEvent._make, db.execute(_PAGE, {"run_id": run_id, "after": after, "most": most})))


def milestones(db: Connection, run_id: str) -> Iterator[StoredEvent]:
    """All but the deltas."""
    return map(StoredEvent._make, db.execute(_MILESTONES, {"run_id": run_id, "after": 0}))


def deltas(db: Connection, run_id: str, after: int) -> Iterator[StoredEvent]:
    return map(StoredEvent._make, db.execute(_DELTAS, {"run_id": run_id, "after": after}))
