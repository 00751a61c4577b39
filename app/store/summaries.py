"""Summaries of conversations that have outgrown a model's window. Each belongs to the thread whose agent wrote it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import bindparam, delete, insert, select

from app.store import threads
from app.store.connection import Connection
from app.store.database import Database
from app.store.tables import summaries
from muster.teams.summaries import Summary

_CANDIDATES = 4
_FIND = (
    select(summaries.c.summary)
    .filter_by(owner=bindparam("owner"), opening=bindparam("opening"), window_tokens=bindparam("window"))
    .order_by(summaries.c.thread_id.in_([bindparam("own"), bindparam("leaders")]).desc(), summaries.c.seq.desc())
    .limit(_CANDIDATES)
)


@dataclass(frozen=True, slots=True)
class StoredSummaries:
    """The `Summaries` of a thread: its own and its leader's, and then those of the caller's other threads."""

    database: Database
    owner: str
    thread_id: str
    leaders_thread_id: str = ""

    async def find(self, opening: str, window: int) -> Sequence[Summary]:
        wanted = {"owner": self.owner, "opening": opening, "window": window}
        wanted |= {"own": self.thread_id, "leaders": self.leaders_thread_id}
        return [Summary(**each) for each in await self.database.read(lambda db: db.scalars(_FIND, wanted))]

    async def keep(self, opening: str, window: int, summary: Summary) -> None:
        def replace(db: Connection) -> None:
            place = {"thread_id": self.thread_id, "window_tokens": window}
            db.execute(delete(summaries).filter_by(**place))
            if threads.find(db, [self.thread_id]):
                db.execute(
                    insert(summaries), place | {"owner": self.owner, "opening": opening, "summary": asdict(summary)}
                )

        await self.database.write_on([self.thread_id], replace)
