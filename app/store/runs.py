"""Runs as rows: whose each is, how it stands, where it is in its conversation, and which attempt may write to it."""

import time
import unicodedata
import uuid
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, Select, bindparam, case, delete, exists, func, insert, or_, select, update

from app.store import files, processes
from app.store.connection import Connection, Row
from app.store.tables import outbox, pending, questions, run_events, run_inputs, run_steps, runs, threads
from muster.run.views import UNFINISHED, Status

FINISHED = tuple(status for status in Status if status not in UNFINISHED)


class FencingToken(NamedTuple):
    """Names one attempt at a run. Writes need it, so that an attempt that was superseded stores nothing."""

    run_id: str
    attempt_no: int


class RunSegment(NamedTuple):
    """A run from one time that it is queued, up to its end or until it is queued again."""

    run_id: str
    number: int
    owner: str

    @classmethod
    def of(cls, row: Row) -> Self:
        return cls(row.id, row.leg, row.owner)


_THIS = runs.c.id == bindparam("run_id")
_AMONG = runs.c.id.in_(bindparam("run_ids", expanding=True))
_RUNNING = runs.c.status == Status.RUNNING
_HELD = (_THIS, runs.c.attempt == bindparam("attempt_no"))
_FREE = runs.c.behind.is_(None)
_NOW = bindparam("now", type_=runs.c.due_at.type)

_ADD = insert(runs)
_ASK = insert(questions)
_FIND = select(runs).where(_THIS)
_CLAIM = (
    update(runs)
    .where(_THIS, _RUNNING, _FREE, runs.c.leg == bindparam("on_leg"))
    .values(
        attempt=runs.c.attempt + 1,
        process=bindparam("by"),
        due_at=None,
        queued_seconds=runs.c.queued_seconds + case((runs.c.due_at < _NOW, _NOW - runs.c.due_at), else_=0),
    )
    .returning(runs)
)
_IS_HELD = select(runs.c.seq).where(*_HELD, _RUNNING)
_LOCK_IF_RUNNING = select(runs.c.seq).where(_THIS, _RUNNING).with_for_update()
_RUNNING_OF = select(runs).where(_RUNNING, runs.c.owner == bindparam("owner"))
_COUNT_RUNNING = _RUNNING_OF.with_only_columns(func.count())
_CHANGE = update(runs).where(*_HELD, runs.c.version == bindparam("at_version")).returning(runs.c.inputs)
_CHANGE_IF_ALL_READ = _CHANGE.where(runs.c.inputs == bindparam("inputs_read"))
_SET = update(runs).where(_THIS)
_PROGRESS = select(runs.c.id, runs.c.last_event, runs.c.status).where(_AMONG)
_ATTEMPTS = select(runs.c.id, runs.c.attempt, runs.c.status, runs.c.inputs).where(_AMONG)
_BEHIND = select(runs).where(runs.c.behind == bindparam("run_id"), runs.c.behind.is_not(None))
_ORPHANS = select(runs).where(_RUNNING, or_(_FREE, ~runs.c.durable), ~processes.is_alive(runs.c.process))
_ANY_DURABLE = select(or_(exists().where(_RUNNING, runs.c.durable), exists(select(outbox.c.seq))))
_ON_THREADS = threads.c.id.in_(bindparam("thread_ids", expanding=True))
_CONVERSATIONS = select(threads.c.id, threads.c.conversation_id).where(
    _ON_THREADS, threads.c.conversation_id.is_not(None)
)
_JOIN = update(threads).where(_ON_THREADS, threads.c.conversation_id.is_(None)).values(conversation_id=bindparam("to"))


def add(db: Connection, run_id: str, question: str, **columns: Any) -> None:
    db.execute(_ADD, {"id": run_id, "status": Status.RUNNING, "leg": 1, "attempt": 0, "due_at": time.time()} | columns)
    db.execute(_ASK, {"run_id": run_id, "words": _searchable(question)})


def find(db: Connection, run_id: str) -> Row | None:
    return db.row(_FIND, {"run_id": run_id})


def keys(row: Row) -> list[str]:
    """Return the keys of a write to this run, to its threads or to its place among other runs."""
    return [row.id, row.conversation_id, *row.summary["thread_ids"].values()]


def with_key(db: Connection, owner: str, key: str) -> Row | None:
    return db.row(select(runs).where(runs.c.owner == owner, runs.c.idempotency_key == key))


def last_ended(db: Connection, owner: str, fingerprint: str, since: float) -> Row | None:
    """Return the caller's latest run of that request, among those that have ended since then."""
    same = select(runs).filter_by(owner=owner, fingerprint=fingerprint, idempotency_key=None)
    recent = same.where(runs.c.status.in_(FINISHED), runs.c.ended_at > since)
    return max(db.rows(recent), key=lambda row: row.ended_at, default=None)


def set_columns(db: Connection, run_id: str, **columns: Any) -> None:
    db.execute(_SET, {"run_id": run_id} | columns)


def remove(db: Connection, run_ids: Collection[str]) -> None:
    """Remove runs with their journals, and with the files of any conversation that ends with them."""
    for table in (run_events, run_steps, run_inputs, pending, questions, outbox):
        db.execute(delete(table).where(table.c.run_id.in_(run_ids)))
    ended = db.scalars(delete(runs).where(runs.c.id.in_(run_ids)).returning(runs.c.conversation_id))
    for conversation_id in set(ended):
        files.release(db, conversation_id)


# Attempts.


def claim(db: Connection, run_id: str, segment_no: int, process: str) -> Row | None:
    """Begin another attempt, which supersedes any before it. None where the run is no longer in that segment."""
    return db.row(_CLAIM, {"run_id": run_id, "on_leg": segment_no, "by": process, "now": time.time()})


def is_held(db: Connection, token: FencingToken) -> bool:
    return db.row(_IS_HELD, token._asdict()) is not None


def change(db: Connection, token: FencingToken, version: int, inputs_read: int, **columns: Any) -> int | None:
    """Raise the row's version, and return its count of `inputs`.

    None, with nothing changed, where the run has another attempt or another version. The same where it would stop
    running with more inputs than have been read.
    """
    values = token._asdict() | {"at_version": version, "version": version + 1} | columns
    if "status" in columns:
        return db.scalar(_CHANGE_IF_ALL_READ, values | {"inputs_read": inputs_read})
    return db.scalar(_CHANGE, values)


def attempts(db: Connection, run_ids: Collection[str]) -> dict[str, Row]:
    return {row.id: row for row in db.rows(_ATTEMPTS, {"run_ids": list(run_ids)})}


def progress(db: Connection, run_ids: Collection[str]) -> dict[str, Row]:
    return {row.id: row for row in db.rows(_PROGRESS, {"run_ids": list(run_ids)})}


def orphans(db: Connection, since: float) -> Sequence[Row]:
    """Return the running runs that need a process, and whose own is lost."""
    return db.rows(_ORPHANS, {"since": since})


def any_durable(db: Connection) -> bool:
    """Whether there is work that servers share: a run that is running, or an event for a webhook."""
    return bool(db.scalar(_ANY_DURABLE))


def runnable(db: Connection) -> Sequence[Row]:
    """Return the runs that should each be under way or queued."""
    return db.rows(select(runs).where(_RUNNING, _FREE, runs.c.durable))


def count_running(db: Connection, owner: str) -> int:
    return db.scalar(_COUNT_RUNNING, {"owner": owner}) or 0


# The order of runs on the same threads.


def position(
    db: Connection, owner: str, conversation_id: str, thread_ids: Collection[str], place: int | None = None
) -> dict[str, Any]:
    """Return `behind` and `place` for a run that has that place, or that arrives now."""
    ahead = [
        row
        for row in db.rows(_RUNNING_OF, {"owner": owner})
        if (place is None or row.place < place)
        and (row.conversation_id == conversation_id or not {*thread_ids}.isdisjoint(row.summary["thread_ids"].values()))
    ]
    # One may share no key with this write. Its row's lock keeps it from ending without seeing who is behind it.
    latest_first = sorted(ahead, key=lambda row: row.place, reverse=True)
    last = next((row for row in latest_first if db.row(_LOCK_IF_RUNNING, {"run_id": row.id})), None)
    return {"behind": last and last.id, "place": (last.place + 1 if last else 0) if place is None else place}


def unblock_next(db: Connection, run_id: str, process: str | None) -> list[Row]:
    """That run has ended, or waits. Returns the durable runs that can now start, which `process` must queue."""
    free = []
    for row in db.rows(_BEHIND, {"run_id": run_id}):
        columns = position(db, row.owner, row.conversation_id, row.summary["thread_ids"].values(), row.place)
        if row.durable and not columns["behind"]:
            columns["process"] = process
            free.append(row)
        set_columns(db, row.id, **columns)
    return free


# Conversations and lists.


def conversation_on(db: Connection, thread_ids: Sequence[str]) -> str | None:
    """Return the conversation of the first of these threads that has one."""
    found = {row.id: row.conversation_id for row in db.rows(_CONVERSATIONS, {"thread_ids": list(thread_ids)})}
    return next((found[each] for each in thread_ids if each in found), None)


def join_conversation(db: Connection, thread_ids: Collection[str], conversation_id: str) -> None:
    if thread_ids:
        db.execute(_JOIN, {"thread_ids": list(thread_ids), "to": conversation_id})


def conversation_for(db: Connection, thread_ids: Sequence[str]) -> str:
    """Return the conversation of these threads. Threads that have none yet begin one."""
    conversation_id = conversation_on(db, thread_ids) or str(uuid.uuid4())
    join_conversation(db, thread_ids, conversation_id)
    return conversation_id


def conversation_threads(db: Connection, owner: str, conversation_id: str) -> Sequence[str]:
    return db.scalars(select(threads.c.id).filter_by(owner=owner, conversation_id=conversation_id))


def newest(
    db: Connection,
    /,
    owner: str,
    before: int | None,
    limit: int | None,
    words: str = "",
    team: str | None = None,
    **equal: Any,
) -> Sequence[Row]:
    """Return a page of a caller's runs. A filter in `equal` that is None is left out."""
    return db.rows(_newest(owner, before, limit).where(*_matching(team, equal), *_asks(runs.c.id, words)))


def count(db: Connection, /, owner: str, team: str | None, **equal: Any) -> int:
    return db.scalar(select(func.count()).where(runs.c.owner == owner, *_matching(team, equal))) or 0


def conversations(
    db: Connection, owner: str, before: int | None, limit: int, words: str, status: str | None
) -> list[tuple[Row, Row, int]]:
    """Return the first run, the last run and the number of runs of each conversation, by their last runs.

    `status` is that of the last run.
    """
    other = runs.alias("other")
    same = other.c.conversation_id == runs.c.conversation_id
    query = _newest(owner, before, limit).where(~exists().where(same, other.c.seq > runs.c.seq))
    if matches := _asks(other.c.id, words):
        query = query.where(exists().where(same, *matches))
    last = db.rows(query.where(*_matching(None, {"status": status})))

    among = other.c.conversation_id.in_([row.conversation_id for row in last])
    spans = select(func.min(other.c.seq).label("seq"), func.count().label("runs")).where(among)
    span = spans.group_by(other.c.conversation_id).subquery()
    first = {
        row.conversation_id: row for row in db.rows(select(runs, span.c.runs).join(span, span.c.seq == runs.c.seq))
    }
    return [(first[row.conversation_id], row, first[row.conversation_id].runs) for row in last]


def unfinished(db: Connection, owner: str) -> Sequence[Row]:
    return db.rows(select(runs).where(runs.c.status.in_(UNFINISHED), runs.c.owner == owner))


def ended_before(db: Connection, when: float, limit: int) -> Sequence[str]:
    return db.scalars(select(runs.c.id).where(runs.c.status.in_(FINISHED), runs.c.ended_at < when).limit(limit))


def _newest(owner: str, before: int | None, limit: int | None) -> Select[Any]:
    query = select(runs).where(runs.c.owner == owner).order_by(runs.c.seq.desc()).limit(limit)
    return query if before is None else query.where(runs.c.seq < before)


def _matching(team: str | None, equal: dict[str, Any]) -> list[ColumnElement[bool]]:
    of_team = [runs.c.summary["team"].as_string() == team] if team else []
    return [*of_team, *(runs.c[name] == value for name, value in equal.items() if value is not None)]


def _asks(run_id: ColumnElement[Any], words: str) -> list[ColumnElement[bool]]:
    """Return the condition that a run's question holds each of `words` anywhere, as Chinese has no spaces."""
    holds = [questions.c.words.contains(word, autoescape=True) for word in _searchable(words).split()]
    return [exists().where(questions.c.run_id == run_id, *holds)] if holds else []


def _searchable(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\0", " ")
