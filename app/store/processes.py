"""Which processes are alive. `since` is the time before which a heartbeat is too old."""

import time
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, bindparam, delete, exists, insert, select, update

from app.store.connection import Connection
from app.store.tables import processes

_BEAT = update(processes).where(processes.c.id == bindparam("process"))
_LOST = select(processes.c.id).where(processes.c.seen_at < bindparam("since"))


def is_alive(process: ColumnElement[Any]) -> ColumnElement[bool]:
    """Return a condition on a column that names a process. Its query needs the parameter `since`."""
    return exists().where(processes.c.id == process, processes.c.seen_at >= bindparam("since"))


def beat(db: Connection, process: str, *, last: bool = False) -> None:
    """Record a process's heartbeat. After its `last` heartbeat the process counts as lost at once."""
    now = 0 if last else time.time()
    if not db.changed(_BEAT, {"process": process, "seen_at": now}):
        db.execute(insert(processes), {"id": process, "seen_at": now})


def lost(db: Connection, since: float) -> Sequence[str]:
    return db.scalars(_LOST, {"since": since})


def forget(db: Connection, ids: Collection[str], since: float) -> None:
    db.execute(delete(processes).where(processes.c.id.in_(ids), processes.c.seen_at < since))
