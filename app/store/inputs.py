"""What runs ask of people, and what people send to runs that are under way."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import and_, delete, func, insert, or_, select

from app.store import runs
from app.store.connection import Connection, Row
from app.store.tables import pending, run_inputs
from muster.run.events import LogEvent, read_event
from muster.run.views import Pending


def add_input(db: Connection, row: Row, events: Sequence[LogEvent]) -> None:
    """Leave events for a run's attempt, which alone may write to its log."""
    numbered = enumerate(events, row.inputs + 1)
    db.execute(insert(run_inputs), [{"run_id": row.id, "number": n, "data": e.model_dump_json()} for n, e in numbered])
    runs.set_columns(db, row.id, inputs=row.inputs + len(events))


def inputs_after(db: Connection, run_id: str, number: int = 0) -> dict[int, Any]:
    """Return the events that are not yet in the run's log, by their numbers."""
    query = select(run_inputs).filter_by(run_id=run_id).where(run_inputs.c.number > number)
    return {row.number: read_event(row.data) for row in db.rows(query.order_by(run_inputs.c.number))}


def drop_inputs(db: Connection, run_id: str, up_to: int) -> None:
    db.execute(delete(run_inputs).filter_by(run_id=run_id).where(run_inputs.c.number <= up_to))


def list_pending(db: Connection, run_id: str, owner: str, entry: Pending) -> None:
    db.execute(
        insert(pending), {"run_id": run_id, "id": entry.id, "owner": owner, "approver_role": entry.approver_role}
    )


def unlist_pending(db: Connection, run_id: str, ids: Collection[str]) -> None:
    db.execute(delete(pending).filter_by(run_id=run_id).where(pending.c.id.in_(ids)))


def pending_for(db: Connection, caller: str, roles: Collection[str], after: int, limit: int) -> Sequence[Row]:
    """Return a page of what this caller may decide, oldest first."""
    own = and_(pending.c.approver_role.is_(None), pending.c.owner == caller)
    query = select(pending).where(or_(own, pending.c.approver_role.in_(roles)), pending.c.seq > inputs_after)
    return db.rows(query.order_by(pending.c.seq).limit(limit))


def runs_with_pending(db: Connection, owner: str, limit: int) -> Sequence[str]:
    """Return the ids of the caller's runs that wait for the caller itself, those that asked last first."""
    query = select(pending.c.run_id).filter_by(approver_role=None, owner=owner).group_by(pending.c.run_id)
    return db.scalars(query.order_by(func.max(pending.c.seq).desc()).limit(limit))
