"""A run's journal as rows: its events, its turns' steps, what it asks of people, and what they send to it.

Events are numbered from 1 with no gap, and stored as the JSON that readers are sent.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from pydantic import TypeAdapter
from sqlalchemy import Integer, and_, bindparam, delete, func, insert, or_, select, text

from app.store import runs
from app.store.connection import Connection, Row
from app.store.tables import pending, run_events, run_inputs, run_steps
from muster.run.events import LogEvent, read_event
from muster.run.journal import Step, Steps
from muster.run.views import Pending

DELTA = "turn.delta"
_HEAD_CHARS = 16 * 1024
"""How much of each event a page holds. A reader fetches the rest of a longer event in chunks."""
_CHUNK_CHARS = 256 * 1024
_STEP_TYPES: dict[str, TypeAdapter[Any]] = {kind.__name__: TypeAdapter(kind) for kind in get_args(Step)}


class StoredEvent(NamedTuple):
    """An event as JSON. `is_whole` is False if `data` may be only its start, and `event_chunk` has the rest."""

    id: int
    type: str
    data: str
    is_whole: bool = True


_ADD = insert(run_events)
_OF_RUN = run_events.c.run_id == bindparam("run_id")
_AFTER = (
    select(run_events.c.id, run_events.c.type, run_events.c.data)
    .where(_OF_RUN, run_events.c.id > bindparam("after"))
    .order_by(run_events.c.id)
)
_PAGE = _AFTER.with_only_columns(
    run_events.c.id, run_events.c.type, func.substr(run_events.c.data, 1, _HEAD_CHARS)
).limit(bindparam("most"))
_DELTAS = _AFTER.where(run_events.c.type == DELTA)
_WITHOUT_DELTAS = _AFTER.where(run_events.c.type != DELTA)
_ONE = select(run_events.c.data).where(_OF_RUN, run_events.c.id == bindparam("id"))
_CHUNK = _ONE.with_only_columns(func.substr(run_events.c.data, bindparam("start", type_=Integer), _CHUNK_CHARS))
_STEPS = select(run_steps).where(run_steps.c.run_id == bindparam("run_id")).order_by(run_steps.c.seq)
# SQLite and PostgreSQL spell this alike, where SQLAlchemy has a construct for each.
_PUT_STEP = text(
    "INSERT INTO run_steps (run_id, scope, name, kind, data) VALUES (:run_id, :scope, :name, :kind, :data) "
    "ON CONFLICT (run_id, scope, name) DO UPDATE SET kind = excluded.kind, data = excluded.data"
)
_DROP_STEPS = delete(run_steps).where(run_steps.c.run_id == bindparam("run_id"))


def numbered(events: Iterable[LogEvent], after: int) -> list[StoredEvent]:
    return [StoredEvent(place, event.type, event.model_dump_json()) for place, event in enumerate(events, after + 1)]


def add_events(db: Connection, run_id: str, events: Sequence[StoredEvent]) -> None:
    if events:
        db.execute(_ADD, [{"run_id": run_id, "id": each.id, "type": each.type, "data": each.data} for each in events])


def event(db: Connection, run_id: str, number: int) -> str:
    return str(db.scalar(_ONE, {"run_id": run_id, "id": number}))


def page(db: Connection, run_id: str, after: int, most: int) -> list[StoredEvent]:
    """Return the next events, few enough and short enough for any number of slow readers to hold theirs."""
    events, chars = [], 0
    for number, kind, head in db.rows(_PAGE, {"run_id": run_id, "after": after, "most": most}):
        events.append(StoredEvent(number, kind, head, len(head) < _HEAD_CHARS))
        if (chars := chars + len(head)) > _CHUNK_CHARS:
            break
    return events


def event_chunk(db: Connection, run_id: str, number: int, offset: int) -> str | None:
    """Return more of an event's data: empty past its end, and None where the run has been deleted."""
    return db.scalar(_CHUNK, {"run_id": run_id, "id": number, "start": offset + 1})


def events_without_deltas(db: Connection, run_id: str) -> Iterator[StoredEvent]:
    """Return all of a run's events except the text deltas."""
    return (StoredEvent(*row) for row in db.rows(_WITHOUT_DELTAS, {"run_id": run_id, "after": 0}))


def deltas(db: Connection, run_id: str, after: int) -> Iterator[StoredEvent]:
    return (StoredEvent(*row) for row in db.rows(_DELTAS, {"run_id": run_id, "after": after}))


def steps(db: Connection, run_id: str) -> Steps:
    found: Steps = defaultdict(dict)
    for row in db.rows(_STEPS, {"run_id": run_id}):
        found[row.scope][row.name] = _STEP_TYPES[row.kind].validate_json(row.data)
    return found


def put_steps(db: Connection, run_id: str, by_key: Mapping[tuple[str, str], Step]) -> None:
    """Insert or replace steps, each given under its scope and its name."""
    rows = [
        {"run_id": run_id, "scope": scope, "name": name, "kind": (kind := type(step).__name__)}
        | {"data": _STEP_TYPES[kind].dump_json(step).decode()}
        for (scope, name), step in by_key.items()
    ]
    if rows:
        db.execute(_PUT_STEP, rows)


def drop_steps(db: Connection, run_id: str) -> None:
    db.execute(_DROP_STEPS, {"run_id": run_id})


# Inputs: the decisions and messages that people have sent, until the run's attempt logs them.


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


# The index of the entries that wait for a person.


def add_pending(db: Connection, run_id: str, owner: str, entry: Pending) -> None:
    db.execute(
        insert(pending), {"run_id": run_id, "id": entry.id, "owner": owner, "approver_role": entry.approver_role}
    )


def remove_pending(db: Connection, run_id: str, ids: Collection[str]) -> None:
    db.execute(delete(pending).filter_by(run_id=run_id).where(pending.c.id.in_(ids)))


def pending_for(db: Connection, caller: str, roles: Collection[str], after: int, limit: int) -> Sequence[Row]:
    """Return a page of what this caller may decide, oldest first."""
    own = and_(pending.c.approver_role.is_(None), pending.c.owner == caller)
    query = select(pending).where(or_(own, pending.c.approver_role.in_(roles)), pending.c.seq > after)
    return db.rows(query.order_by(pending.c.seq).limit(limit))


def runs_with_pending(db: Connection, owner: str, limit: int) -> Sequence[str]:
    """Return the ids of the runs with an entry that their owner must decide, most recently asked first."""
    query = select(pending.c.run_id).filter_by(approver_role=None, owner=owner).group_by(pending.c.run_id)
    return db.scalars(query.order_by(func.max(pending.c.seq).desc()).limit(limit))
