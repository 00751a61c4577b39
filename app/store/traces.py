"""The traces of runs."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, func, insert, or_, select, update

from app.store.tables import traces

_ADD = insert(traces)
_CHANGE = update(traces).where(traces.c.id == bindparam("run_id"))
_SUMMARIES = select(traces.c.owner, traces.c.seen_at, traces.c.summary)


def begin(db: Connection, owner: str, scope: str, summary: Mapping[str, Any], details: str) -> None:
    row = {"id": summary["run_id"], "owner": owner, "scope": scope, "summary": summary, "details": details}
    db.execute(_ADD, row | {"seen_at": time.time()})


def end(db: Connection, summary: Mapping[str, Any], details: str) -> bool:
    """False where it has been pruned meanwhile."""
    row = {"run_id": summary["run_id"], "summary": summary, "details": details, "seen_at": time.time()}
    return db.execute(_CHANGE, row).rowcount == 1


def renew(db: Connection, run_ids: Collection[str]) -> None:
    db.execute(update(traces).where(traces.c.id.in_(run_ids)).values(seen_at=time.time()))


def newest(db: Connection, limit: int) -> Sequence[Row[Any, Any, Any]]:
    return db.execute(_SUMMARIES.order_by(traces.c.seq.desc()).limit(limit)).all()


def find(db: Connection, run_id: str) -> Row[Any] | None:
    return db.execute(select(traces).where(traces.c.id == run_id)).first()


def count(db: Connection, /, **wanted: str) -> int:
    """Of an `owner` and a `scope`, or of all."""
    return db.scalar(select(func.count()).select_from(traces).filter_by(**wanted)) or 0


def prune(db: Connection, most: int, older_than: float) -> None:
    beyond = select(traces.c.seq).order_by(traces.c.seq.desc()).offset(most).limit(1).scalar_subquery()
    db.execute(delete(traces).where(or_(traces.c.seq <= beyond, traces.c.seen_at < older_than)))
