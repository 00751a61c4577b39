"""Threads in our own database."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import Connection

from app.auth.caller import Caller
from app.store import inbox, threads
from app.store import messages as bodies
from app.store.database import Database
from app.store.messages import Quotable
from app.upstream.messages import ThreadMessage
from app.upstream.ownership import owned, thread_of
from app.upstream.protocol import Thread


class EmbeddedThreads:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(self, caller: Caller, metadata_by_id: Mapping[str, Mapping[str, Any]]) -> list[Thread]:
        rows = await self._database.write(threads.create, caller.id, metadata_by_id)
        return list(owned(caller.id, metadata_by_id, rows).values())

    async def get(self, caller: Caller, ids: Collection[str]) -> dict[str, Thread]:
        return owned(caller.id, ids, await self._database.read(threads.find, ids))

    async def search(self, caller: Caller, wanted: Callable[[Thread], bool], limit: int, offset: int) -> list[Thread]:
        def page(db: Connection) -> list[Thread]:
            matches = filter(wanted, map(thread_of, threads.newest_first(db, caller.id)))
            return list(islice(matches, offset, offset + limit))

        return await self._database.read(page)

    async def read(self, caller: Caller, thread_id: str) -> list[ThreadMessage]:
        return await self._database.read(threads.read, caller.id, thread_id)

    async def delete(self, caller: Caller, thread_id: str) -> None:
        def remove(db: Connection) -> None:
            owned(caller.id, [thread_id], threads.find(db, [thread_id]))
            threads.remove(db, thread_id)

        await self._database.write(remove)

    def record(self, db: Connection, owner: str, thread_id: str, messages: Sequence[ThreadMessage]) -> Quotable | None:
        placements = [each for message in messages for each in bodies.add(db, owner, message, [thread_id])]
        if not threads.append(db, placements):
            # Either some id was there already, or the thread was deleted as the turn began.
            owned(owner, [thread_id], threads.find(db, [thread_id]))
            return None
        text = messages[-1]["content"] if messages else None
        return Quotable(placements[-1]["message_seq"], text) if text and isinstance(text, str) else None

    def deliver(self, db: Connection, owner: str, thread_ids: Collection[str]) -> None:
        threads.append(db, inbox.take(db, thread_ids))
        # Every turn ends in a delivery to its own thread, so this covers what `record` has added too.
        threads.touch(db, owner, thread_ids)

    async def flush(self, caller: Caller, thread_ids: Collection[str]) -> None:
        """`deliver` leaves nothing for an idle thread."""

    def flush_soon(self, caller: Caller, thread_ids: Collection[str]) -> None:
        """See `flush`."""

    def abandon(self, owner: str, thread_id: str) -> None:
        """It has died with its process."""
