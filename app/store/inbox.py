"""The notice store: a message waits here from the moment that it is posted until its thread is free."""

from collections.abc import Collection, Iterable

from sqlalchemy import bindparam, delete, exists, func, insert, select

from app.store import messages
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
