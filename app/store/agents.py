"""Agents that callers have created on the embedded upstream."""

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import bindparam, delete, insert, select, union_all, update

from app.store.connection import Connection, Row
from app.store.tables import agents

_OWN = select(agents).where(agents.c.owner == bindparam("caller"))
_SHARED = select(agents).where(bindparam("caller") != agents.c.owner, agents.c.shared)
_NAMED = agents.c.name.in_(bindparam("names", expanding=True))
_VISIBLE = union_all(_SHARED, _OWN)
_VISIBLE_NAMED = union_all(_SHARED.where(_NAMED), _OWN.where(_NAMED))


def visible(db: Connection, owner: str, names: Collection[str] | None = None) -> dict[str, Row]:
    """Return the caller's own agents and the shared ones, by name. Its own agent hides a shared namesake."""
    if names is None:
        rows = db.rows(_VISIBLE, {"caller": owner})
    else:
        rows = db.rows(_VISIBLE_NAMED, {"caller": owner, "names": list(names)})
    return {row.name: row for row in sorted(rows, key=lambda row: row.owner == owner)}


def create(db: Connection, owner: str, name: str, shared: bool, profile: Mapping[str, Any]) -> bool:
    """Store an agent. Return False if the caller already sees an agent of that name."""
    if visible(db, owner, [name]):
        return False
    db.execute(insert(agents), {"owner": owner, "name": name, "shared": shared, "profile": profile})
    return True


def change(db: Connection, owner: str, name: str, profile: Mapping[str, Any]) -> None:
    db.execute(update(agents).where(agents.c.owner == owner, agents.c.name == name).values(profile=profile))


def remove(db: Connection, owner: str, name: str) -> None:
    db.execute(delete(agents).where(agents.c.owner == owner, agents.c.name == name))
