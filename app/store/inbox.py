"""The notice store: a message waits here from the moment that it is posted until its thread takes it.

A message for a remote thread leaves only once the upstream is known to have it.
"""

import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, bindparam, delete, exists, func, insert, select

from app.store import messages
from app.store import tables as t
from app.store.connection import Connection
from app.store.messages import Placement, StoredAnswer
from app.store.tables import inbox, turns
from app.store.turns import IS_RUNNING
from muster.teams.notices import Notice

_POST = insert(inbox)
_TAKE = (
    delete(inbox)
    .where(
        inbox.c.thread_id.in_(bindparam("thread_ids", expanding=True)),
        ~exists().where(turns.c.thread_id == inbox.c.thread_id, IS_RUNNING),
    )
    .returning(inbox)
)


class PendingNotice(NamedTuple):
    """One message that waits for one thread."""

    seq: int
    thread_id: str
    message_id: str
    message_seq: int
    body: dict[str, Any]


_IDS: BindParameter[list[str]] = bindparam("thread_ids", expanding=True)
_STILL_THE_OWNERS = exists().where(t.threads.c.id == t.inbox.c.thread_id, t.threads.c.owner == t.inbox.c.owner)
_NO_TURN_RUNS = ~exists().where(t.turns.c.thread_id == t.inbox.c.thread_id, IS_RUNNING)
_WAITING = (
    select(t.inbox.c.seq, t.inbox.c.thread_id, t.inbox.c.message_id, t.inbox.c.message_seq, t.messages.c.body)
    .join_from(t.inbox, t.messages)
    .where(t.inbox.c.thread_id.in_(_IDS), t.inbox.c.owner == bindparam("owner"), _STILL_THE_OWNERS)
    .order_by(t.inbox.c.seq)
)
_WAITING_FOR_IDLE = _WAITING.where(_NO_TURN_RUNS)
_OVERDUE = select(t.inbox.c.owner, t.inbox.c.thread_id).where(_NO_TURN_RUNS).distinct()
_STRAYS = delete(t.inbox).where(t.inbox.c.thread_id.in_(_IDS), ~_STILL_THE_OWNERS).returning(t.inbox.c.message_seq)
# SQLite gives a deleted row's number to the next one, so the number alone could name a stranger.
_ARRIVED = delete(t.inbox).where(
    t.inbox.c.seq == bindparam("number"),
    t.inbox.c.thread_id == bindparam("to"),
    t.inbox.c.message_id == bindparam("id"),
)
_LEASES = t.deliveries.c.thread_id.in_(_IDS)
_LEASED = select(t.deliveries.c.thread_id).where(_LEASES, t.deliveries.c.until > bindparam("now"))
_EXPIRE = delete(t.deliveries).where(t.deliveries.c.until <= bindparam("now"))
_LEASE = insert(t.deliveries)
_RELEASE = delete(t.deliveries).where(_LEASES, t.deliveries.c.holder == bindparam("mine"))


def claim_threads(
    db: Connection, owner: str, thread_ids: Collection[str], holder: str, seconds: float
) -> tuple[dict[str, list[PendingNotice]], set[str]]:
    """Lease the idle threads that something waits for. Returns their parcels, and the threads that others hold."""
    now, pending_notices = time.time(), dict[str, list[PendingNotice]]()
    for row in db.rows(_WAITING_FOR_IDLE, {"owner": owner, "thread_ids": list(thread_ids)}):
        pending_notices.setdefault(row.thread_id, []).append(PendingNotice(*row))
    held = set(db.scalars(_LEASED, {"thread_ids": list(pending_notices), "now": now})) if pending_notices else set()
    if free := {thread_id: waiting for thread_id, waiting in pending_notices.items() if thread_id not in held}:
        db.execute(_EXPIRE, {"now": now})
        db.execute(_LEASE, [{"thread_id": thread_id, "holder": holder, "until": now + seconds} for thread_id in free])
    return free, held


def release_threads(db: Connection, holder: str, thread_ids: Collection[str], arrived: Sequence[PendingNotice]) -> None:
    db.execute(_RELEASE, {"thread_ids": list(thread_ids), "mine": holder})
    mark_delivered(db, arrived)


def for_turn(db: Connection, owner: str, thread_id: str) -> list[PendingNotice] | None:
    """What waits for a thread that a turn now holds, or None while an earlier delivery still writes to it."""
    if db.scalar(_LEASED, {"thread_ids": [thread_id], "now": time.time()}):
        return None
    return [PendingNotice(*row) for row in db.rows(_WAITING, {"owner": owner, "thread_ids": [thread_id]})]


def undelivered(db: Connection, owner: str, thread_id: str) -> list[PendingNotice]:
    """What waits for a thread although no turn runs on it."""
    return [PendingNotice(*row) for row in db.rows(_WAITING_FOR_IDLE, {"owner": owner, "thread_ids": [thread_id]})]


def mark_delivered(db: Connection, arrived: Sequence[PendingNotice]) -> None:
    if arrived:
        db.execute(_ARRIVED, [{"number": each.seq, "to": each.thread_id, "id": each.message_id} for each in arrived])
        messages.purge(db, list({notice.message_seq for notice in arrived}))


def overdue(db: Connection) -> Sequence[tuple[str, str]]:
    """The `owner` and `thread_id` of each idle thread that something waits for."""
    return [(owner, thread_id) for owner, thread_id in db.rows(_OVERDUE)]


def drop_for_deleted_threads(db: Connection, thread_ids: Collection[str]) -> None:
    """Discard what was posted to threads that have since been deleted."""
    messages.purge(db, db.scalars(_STRAYS, {"thread_ids": list(thread_ids)}))


def post(db: Connection, owner: str, notices: Iterable[Notice], answer: StoredAnswer | None = None) -> set[str]:
    """Store `notices`, and return the threads that they are for."""
    placements = [each for notice in notices for each in messages.add(db, owner, *notice, answer)]
    if placements:
        db.execute(_POST, placements)
    return {placement["thread_id"] for placement in placements}


def take(db: Connection, thread_ids: Collection[str]) -> list[Placement]:
    """Remove what waits for those of these threads that run no turn, and return it oldest first."""
    rows = sorted(db.rows(_TAKE, {"thread_ids": list(thread_ids)}))
    return [
        Placement(owner=owner, thread_id=thread_id, message_id=message_id, message_seq=message_seq)
        for _, owner, thread_id, message_id, message_seq in rows
    ]


def count(db: Connection) -> int:
    return db.scalar(select(func.count()).select_from(inbox)) or 0


def forget(db: Connection, thread_id: str) -> None:
    waiting = delete(inbox).where(inbox.c.thread_id == thread_id).returning(inbox.c.message_seq)
    messages.purge(db, db.scalars(waiting))
