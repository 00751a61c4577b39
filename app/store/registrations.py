"""Agents that were registered with the coordinator."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select, update

from app.store import tallies
from app.store.connection import Connection
from app.store.tables import registrations

SHARED = ""
"""The scope of the team that callers have outside any session."""

_REGISTERED = (
    select(registrations.c.name, registrations.c.entry, registrations.c.sealed)
    .where(registrations.c.scope == bindparam("scope"))
    .order_by(registrations.c.seq)
)


class Registration(NamedTuple):
    name: str
    entry: str
    sealed: bool


def read_registrations(db: Connection, scope: str) -> tuple[Registration, ...]:
    """In the order in which their names were first registered."""
    return tuple(Registration(*row) for row in db.rows(_REGISTERED, {"scope": scope}))


def register(db: Connection, scope: str, new: Iterable[Registration]) -> None:
    """An agent that replaces another keeps its place, and starts its counters anew."""
    for each in new:
        same = (registrations.c.scope == scope, registrations.c.name == each.name)
        if not db.changed(update(registrations).where(*same), each._asdict()):
            db.execute(insert(registrations), {"scope": scope} | each._asdict())
        tallies.reset_agent_totals(db, scope, each.name)


def unregister(db: Connection, scope: str, name: str) -> bool:
    """Whether it was there."""
    if removed := db.changed(delete(registrations).filter_by(scope=scope, name=name)):
        tallies.reset_agent_totals(db, scope, name)
    return bool(removed)
