"""All that is stored of one caller."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import delete, func, select, union

from app.store import files, sessions
from app.store import tables as t
from app.store.connection import Connection

_OWNED = {
    "runs": t.runs,
    "threads": t.threads,
    "files": t.files,
    "agents": t.agents,
    "sessions": t.sessions,
    "traces": t.traces,
    "usage records": t.spending,
}


def known(db: Connection) -> Sequence[str]:
    """The ids of those that have anything."""
    return sorted(db.scalars(union(*(select(table.c.owner) for table in _OWNED.values()))))


def count_stored(db: Connection, owner: str) -> Counter[str]:
    counts = {kind: select(func.count()).where(table.c.owner == owner) for kind, table in _OWNED.items()}
    counts["agents"] = counts["agents"].where(~t.agents.c.shared)
    counts["files"] = counts["files"].where(t.files.c.is_whole)
    counts["remembered messages"] = select(func.count()).where(t.memories.c.scope == owner)
    return +Counter({kind: db.scalar(count) or 0 for kind, count in counts.items()})


def thread_ids(db: Connection, owner: str) -> Sequence[str]:
    return db.scalars(select(t.threads.c.id).where(t.threads.c.owner == owner))


def agent_names(db: Connection, owner: str) -> Sequence[str]:
    """But for those that it has shared with everyone."""
    return db.scalars(select(t.agents.c.name).where(t.agents.c.owner == owner, ~t.agents.c.shared))


def remove(db: Connection, owner: str) -> None:
    """But for its runs, which are many, and its threads and agents, which an upstream may have too."""
    files.discard_all_of(db, owner)
    sessions.remove(db, db.rows(select(t.sessions).filter_by(owner=owner)))
    db.execute(delete(t.memories).filter_by(scope=owner))
    for table in (t.traces, t.spending):
        db.execute(delete(table).filter_by(owner=owner))
