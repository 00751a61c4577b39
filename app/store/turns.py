"""Turns as rows: the queue on each thread, which every process that shares the database reads."""

import time
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import and_, bindparam, delete, exists, func, insert, literal_column, or_, select, update

from app.store import processes
from app.store.connection import Connection, Row
from app.store.runs import FencingToken
from app.store.tables import runs, turns
from muster.run.views import UNFINISHED, Status


class TurnStatus(StrEnum):
    WAITING = "waiting"
    """For its team. It has no place in its own thread's queue yet."""
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    """It waits for a provider or a person. Meanwhile it does not hold its thread, and nobody waits for it."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class TurnRole(StrEnum):
    LEADER = "leader"
    SPECIALIST = "specialist"
    PLAIN = "plain"


class TurnFencingToken(NamedTuple):
    """Names one attempt at a turn. Writes need it, so that an attempt that was superseded stores nothing."""

    turn_id: str
    attempt_no: int


# Spelt out, not bound: a partial index serves only a query that visibly repeats its condition.
IS_RUNNING = turns.c.state == literal_column("'running'")
_OPEN = turns.c.ended_at.is_(None)
_IN_FLIGHT = and_(_OPEN, turns.c.state != TurnStatus.PAUSED)
_ON_THREADS = turns.c.thread_id.in_(bindparam("thread_ids", expanding=True))

_ADD = insert(turns).inline()
_GET = select(turns).where(turns.c.id == bindparam("turn_id"))
_ON_THEIR_WAY = select(turns.c.seq, turns.c.id, turns.c.thread_id, turns.c.state).where(_ON_THREADS, _IN_FLIGHT)
_CHANGE = update(turns).where(turns.c.id == bindparam("turn_id"), turns.c.attempt == bindparam("attempt_no"), _OPEN)
_NOTE_RUN = _CHANGE.values(
    upstream_run_id=bindparam("noted"), first_run_id=func.coalesce(turns.c.first_run_id, bindparam("noted"))
)
_LAST_LED = (
    select(turns.c.seq, turns.c.outcome)
    .where(
        turns.c.thread_id == bindparam("thread_id"),
        turns.c.part == TurnRole.LEADER,
        turns.c.state == TurnStatus.SUCCEEDED,
    )
    .order_by(turns.c.seq.desc())
    .limit(1)
)
_LAST_RUN = (
    select(turns.c.run_id)
    .where(turns.c.thread_id == bindparam("thread_id"), turns.c.id != bindparam("but_turn"))
    .order_by(turns.c.seq.desc())
    .limit(1)
)
_WAITING_RUNS = select(turns.c.run_id).where(
    turns.c.thread_id == bindparam("thread_id"),
    exists().where(runs.c.id == turns.c.run_id, runs.c.status == Status.WAITING),
)
_UNATTENDED = select(turns).where(
    _OPEN,
    or_(turns.c.process == bindparam("me"), ~processes.is_alive(turns.c.process)),
    ~exists().where(runs.c.id == turns.c.run_id, runs.c.status.in_(UNFINISHED)),
)
_WORKED_SINCE = select(func.count(), func.count(turns.c.ended_at)).where(
    _ON_THREADS, turns.c.part == TurnRole.SPECIALIST, turns.c.seq > bindparam("since")
)


def add(db: Connection, turn_token: TurnFencingToken, **columns: Any) -> None:
    now = time.time()
    row = {"id": turn_token.turn_id, "attempt": turn_token.attempt_no, "cancel_requested": False, "created_at": now}
    db.execute(_ADD, row | {"seen_at": now} | columns)


def change(db: Connection, turn_token: TurnFencingToken, **columns: Any) -> bool:
    """False, with nothing changed, where the turn has ended or passed to another attempt."""
    return db.changed(_CHANGE, turn_token._asdict() | columns) == 1


def note_run(db: Connection, turn_token: TurnFencingToken, run_id: str) -> bool:
    return db.changed(_NOTE_RUN, turn_token._asdict() | {"noted": run_id}) == 1


def end(db: Connection, turn_token: TurnFencingToken, state: TurnStatus, outcome: object, **columns: Any) -> bool:
    return change(db, turn_token, state=state, outcome=outcome, report=None, ended_at=time.time(), **columns)


def get(db: Connection, turn_id: str) -> Row | None:
    return db.row(_GET, {"turn_id": turn_id})


def reassign(db: Connection, token: FencingToken) -> None:
    """Give a run's unfinished turns to its new attempt."""
    db.execute(update(turns).where(_OPEN, turns.c.run_id == token.run_id).values(attempt=token.attempt_no))


def in_flight(db: Connection, thread_ids: Collection[str]) -> list[Row]:
    """The `seq`, `id`, `thread_id` and `state` of these threads' unfinished turns, earliest first."""
    return sorted(db.rows(_ON_THEIR_WAY, {"thread_ids": list(thread_ids)}))


def busy_threads(db: Connection, owner: str) -> set[str]:
    return set(db.scalars(select(turns.c.thread_id).where(_IN_FLIGHT, turns.c.owner == owner)))


def is_in_flight(db: Connection, turn_id: str) -> bool:
    return db.scalar(select(turns.c.seq).where(turns.c.id == turn_id, _IN_FLIGHT)) is not None


def all_reported(db: Connection, leader_thread: str, thread_ids: Collection[str]) -> bool:
    """Whether specialists have since taken as many turns as the leader last handed out, and all have ended."""
    led = db.row(_LAST_LED, {"thread_id": leader_thread})
    since, handed_out = (led.seq, len(led.outcome["status"])) if led else (0, 0)
    begun, ended = db.rows(_WORKED_SINCE, {"since": since, "thread_ids": list(thread_ids)})[0]
    return bool(begun == ended >= max(handed_out, 1))


def last_run_on(db: Connection, thread_id: str, but_turn: str) -> str | None:
    """Return the run of the latest other turn on a thread. None where that was a single turn, or there is none."""
    return db.scalar(_LAST_RUN, {"thread_id": thread_id, "but_turn": but_turn})


def waiting_runs(db: Connection, thread_id: str) -> Sequence[Any]:
    """Return the ids of the runs that have had a turn on a thread, and now wait for a decision."""
    return db.scalars(_WAITING_RUNS, {"thread_id": thread_id})


def find(db: Connection, owner: str, thread_id: str, run_id: str) -> Row | None:
    named = or_(turns.c.id == run_id, turns.c.first_run_id == run_id)
    return db.row(select(turns).where(turns.c.owner == owner, turns.c.thread_id == thread_id, named))


def abandoned_runs(db: Connection, thread_id: str, run_ids: Collection[str]) -> Sequence[Any]:
    """Those of these upstream runs whose turn has ended."""
    ours = select(turns.c.upstream_run_id).where(turns.c.thread_id == thread_id, ~_OPEN)
    return db.scalars(ours.where(turns.c.upstream_run_id.in_(run_ids)))


def request_cancel(db: Connection, turn_id: str) -> None:
    db.execute(update(turns).where(turns.c.id == turn_id, _OPEN).values(cancel_requested=True))


def cancel_requests(db: Connection, process: str) -> Sequence[str]:
    """Return the turns of that process that someone has asked to cancel."""
    return db.scalars(select(turns.c.id).where(_OPEN, turns.c.cancel_requested, turns.c.process == process))


def orphans(db: Connection, since: float, process: str, ours: Collection[str]) -> list[Row]:
    """Return the unfinished turns that nobody will end: their process is lost, or is this one and has dropped them."""
    return [row for row in db.rows(_UNATTENDED, {"since": since, "me": process}) if row.id not in ours]


def forget(db: Connection, thread_id: str) -> None:
    db.execute(delete(turns).where(turns.c.thread_id == thread_id))
