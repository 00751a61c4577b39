"""The traces of runs."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, delete, func, insert, or_, select, update

from app.store import processes
from app.store.connection import Connection, Row
from app.store.tables import traces

_ADD = insert(traces)
_CHANGE = update(traces).where(traces.c.id == bindparam("run_id"))
_IS_ALIVE = processes.is_alive(traces.c.process).label("is_alive")
_SUMMARIES = select(traces.c.owner, traces.c.seen_at, traces.c.summary, _IS_ALIVE)


def begin(
    db: Connection, owner: str, scope: str, summary: Mapping[str, Any], details: str, process: str | None = None
) -> None:
    row = {"id": summary["run_id"], "owner": owner, "scope": scope, "summary": summary, "details": details}
    db.execute(_ADD, row | {"seen_at": time.time(), "process": process})


def end(db: Connection, summary: Mapping[str, Any], details: str) -> bool:
    """Store a run's final trace. Return False if the trace has been pruned in the meantime."""
    row = {"run_id": summary["run_id"], "summary": summary, "details": details, "seen_at": time.time()}
    return db.changed(_CHANGE, row) == 1


def newest(db: Connection, limit: int, since: float) -> Sequence[Row]:
    return db.rows(_SUMMARIES.order_by(traces.c.seq.desc()).limit(limit), {"since": since})


def find(db: Connection, run_id: str, since: float) -> Row | None:
    return db.row(select(traces, _IS_ALIVE).where(traces.c.id == run_id), {"since": since})


def count(db: Connection, /, **wanted: str) -> int:
    """Count the traces, optionally only those of an `owner` or a `scope`."""
    return db.scalar(select(func.count()).select_from(traces).filter_by(**wanted)) or 0


def remove(db: Connection, run_ids: Collection[str]) -> None:
    db.execute(delete(traces).where(traces.c.id.in_(run_ids)))


def prune(db: Connection, most: int, older_than: float) -> None:
    beyond = select(traces.c.seq).order_by(traces.c.seq.desc()).offset(most).limit(1).scalar_subquery()
    db.execute(delete(traces).where(or_(traces.c.seq <= beyond, traces.c.seen_at < older_than)))
