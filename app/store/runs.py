"""Runs as rows: whose each is, how it stands, and which attempt may write to it."""

import time
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from app.store.tables import run_events, runs


class Status(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    """For a decision on its plan. No process holds it meanwhile."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (Status.RUNNING, Status.WAITING)
FINISHED = tuple(status for status in Status if status not in UNFINISHED)


class Hold(NamedTuple):
    """Names one attempt at a run. Writes need it, so that an attempt that was superseded stores nothing."""

    run_id: str
    attempt_no: int


_THIS = runs.c.id == bindparam("run_id")
_AMONG = runs.c.id.in_(bindparam("run_ids", expanding=True))
_RUNNING = runs.c.status == Status.RUNNING
_HELD = (_THIS, runs.c.attempt == bindparam("attempt_no"))

_ADD = insert(runs)
_FIND = select(runs).where(_THIS)
_CLAIM = (
    update(runs)
    .where(_THIS, _RUNNING, runs.c.leg == bindparam("on_leg"))
    .values(attempt=runs.c.attempt + 1, seen_at=bindparam("now"))
    .returning(runs)
)
_IS_HELD = select(runs.c.seq).where(*_HELD, _RUNNING)
_CHANGE = update(runs).where(*_HELD, runs.c.last_event == bindparam("after"))
_RENEW = update(runs).where(_AMONG, _RUNNING).values(seen_at=bindparam("now")).returning(runs.c.id, runs.c.attempt)
_PROGRESS = select(runs.c.id, runs.c.last_event).where(_AMONG)
_UNATTENDED = select(runs).where(_RUNNING, runs.c.seen_at < bindparam("since"))


def add(db: Connection, run_id: str, **columns: Any) -> Hold:
    """With no event yet."""
    fresh = {"status": Status.RUNNING, "leg": 1, "attempt": 0, "last_event": 0, "seen_at": time.time()}
    db.execute(_ADD, {"id": run_id} | fresh | columns)
    return Hold(run_id, 0)


def find(db: Connection, run_id: str) -> Row[Any] | None:
    return db.execute(_FIND, {"run_id": run_id}).first()


def with_key(db: Connection, owner: str, key: str) -> Row[Any] | None:
    return db.execute(select(runs).where(runs.c.owner == owner, runs.c.idempotency_key == key)).first()


def newest(db: Connection, owner: str, status: Status | None, before: int | None, limit: int) -> Sequence[Row[Any]]:
    query = select(runs).where(runs.c.owner == owner).order_by(runs.c.seq.desc()).limit(limit)
    query = query if status is None else query.where(runs.c.status == status)
    return db.execute(query if before is None else query.where(runs.c.seq < before)).all()


def claim(db: Connection, run_id: str, leg: int) -> Row[Any] | None:
    """Begin another attempt, which supersedes any before it. None where the run is no longer on that leg."""
    return db.execute(_CLAIM, {"run_id": run_id, "on_leg": leg, "now": time.time()}).first()


def is_held(db: Connection, hold: Hold) -> bool:
    return db.execute(_IS_HELD, hold._asdict()).first() is not None


def change(db: Connection, hold: Hold, after: int, **columns: Any) -> bool:
    """False, with nothing changed, where the run has passed to another attempt, or its last event is not `after`."""
    return db.execute(_CHANGE, hold._asdict() | {"after": after} | columns).rowcount == 1


def renew(db: Connection, run_ids: Collection[str]) -> dict[str, int]:
    """Mark these as still attended. Returns the present attempt of each that is running."""
    return {row.id: row.attempt for row in db.execute(_RENEW, {"run_ids": list(run_ids), "now": time.time()})}


def release(db: Connection, hold: Hold) -> None:
    """Leave it to whichever process looks next."""
    db.execute(update(runs).where(*_HELD).values(seen_at=0), hold._asdict())


def unattended(db: Connection, seconds: float) -> Sequence[Row[Any]]:
    """Running ones that no process has renewed for `seconds`."""
    return db.execute(_UNATTENDED, {"since": time.time() - seconds}).all()


def running(db: Connection) -> Sequence[Row[Any]]:
    return db.execute(select(runs).where(_RUNNING)).all()


def last_events(db: Connection, run_ids: Collection[str]) -> dict[str, int]:
    return {row.id: row.last_event for row in db.execute(_PROGRESS, {"run_ids": list(run_ids)})}


def unfinished(db: Connection, owner: str) -> Sequence[Row[Any]]:
    return db.execute(select(runs).where(runs.c.status.in_(UNFINISHED), runs.c.owner == owner)).all()


def ended_before(db: Connection, when: float, limit: int) -> Sequence[str]:
    return db.scalars(select(runs.c.id).where(runs.c.status.in_(FINISHED), runs.c.ended_at < when).limit(limit)).all()


def remove(db: Connection, run_ids: Collection[str]) -> None:
    """With their events."""
    db.execute(delete(run_events).where(run_events.c.run_id.in_(run_ids)))
    db.execute(delete(runs).where(runs.c.id.in_(run_ids)))
