"""Threads on a remote server. Their owners are stored here, as the server may be open to all or see one account."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from app.auth.caller import Caller
from app.errors import BadRequest
from app.store import inbox, threads
from app.store.connection import DELETIONS, Connection
from app.store.database import Database
from app.upstream.protocol import Thread, ThreadFilter, UnknownThread, owned
from app.upstream.remote.client import PATH_STEP, Refusal, gather_or_cancel
from app.upstream.remote.delivery import NoticeDelivery, messages_in
from app.upstream.remote.server import RemoteServer, paginate
from muster.teams.messages import ThreadMessage

OWNER = "muster_owner"
"""The key in a thread's metadata upstream that names its caller."""


class RemoteThreads:
    def __init__(
        self, database: Database, servers: Callable[[str | None], RemoteServer], delivery: NoticeDelivery
    ) -> None:
        self._database = database
        self._servers = servers
        self._delivery = delivery

    async def create(self, caller: Caller, metadata_by_id: Mapping[str, Mapping[str, Any]]) -> list[Thread]:
        server = self._servers(caller.upstream_token)

        async def create_one(thread_id: str) -> Thread:
            try:
                return await server.create_thread(thread_id, {**metadata_by_id[thread_id], OWNER: caller.id})
            except Refusal as refused:
                if refused.code == 409:
                    raise UnknownThread(thread_id) from None
                if refused.code in (400, 422):
                    raise BadRequest(f"{refused} Leave thread_id out, or check it and the metadata.") from None
                raise

        await self._unknown_among(caller, metadata_by_id)
        created = await gather_or_cancel(map(create_one, metadata_by_id))
        return list((await self._adopt(caller, dict(zip(metadata_by_id, created, strict=True)))).values())

    async def get(self, caller: Caller, ids: Collection[str]) -> dict[str, Thread]:
        rows = await self._database.read(threads.find, ids)
        with suppress(UnknownThread):
            return owned(caller.id, ids, rows)
        unknown = await self._unknown_among(caller, ids)
        found = await gather_or_cancel(map(self._servers(caller.upstream_token).find_thread, unknown))
        await self._adopt(caller, dict(zip(unknown, found, strict=True)))
        return owned(caller.id, ids, await self._database.read(threads.find, ids))

    async def search(self, caller: Caller, wanted: ThreadFilter, limit: int, offset: int) -> list[Thread]:
        server, marked = self._servers(caller.upstream_token), {} if caller.upstream_token else {OWNER: caller.id}
        matches: list[Thread] = []
        places = count()
        async with aclosing(paginate(server.name, partial(server.search_threads, marked))) as listed:
            async for thread in listed:
                if (
                    _belongs_to(caller, thread)
                    and wanted.matches(thread := _unmarked(thread))
                    and next(places) >= offset
                ):
                    matches.append(thread)
                if len(matches) == limit:
                    break
        return matches

    async def read(self, caller: Caller, thread_id: str) -> list[ThreadMessage]:
        await self.get(caller, [thread_id])
        await self.flush(caller, [thread_id])
        server = self._servers(caller.upstream_token)
        # Notices that the server accepts only with the next run still count as part of the thread.
        held_back = messages_in(await self._database.read(inbox.undelivered, caller.id, thread_id))
        with if_still_there(thread_id):
            state = await server.state(thread_id)
        return [*server.messages(state), *server.missing_messages(state, held_back)]

    async def delete(self, caller: Caller, thread_id: str) -> None:
        await self.get(caller, [thread_id])
        with suppress(UnknownThread), if_still_there(thread_id):
            await self._servers(caller.upstream_token).delete_thread(thread_id)
        await self._database.write_on([thread_id, DELETIONS], threads.remove, thread_id)

    def record(self, db: Connection, owner: str, thread_id: str, messages: Sequence[ThreadMessage]) -> None:
        """Do nothing, as the server has already stored the messages."""

    def deliver(self, db: Connection, owner: str, thread_ids: Collection[str]) -> None:
        inbox.drop_for_deleted_threads(db, thread_ids)
        threads.touch(db, owner, thread_ids)

    async def flush(self, caller: Caller, thread_ids: Collection[str]) -> None:
        await self._delivery.deliver(caller, thread_ids)

    def flush_soon(self, caller: Caller, thread_ids: Collection[str]) -> None:
        self._delivery.send(caller, thread_ids)

    def abandon(self, owner: str, thread_id: str) -> None:
        self._delivery.clear_soon(owner, thread_id)

    async def _unknown_among(self, caller: Caller, ids: Collection[str]) -> list[str]:
        """Return the ids that have no row here. Raises `UnknownThread` for another caller's id or an invalid one."""
        owners = {row.id: row.owner for row in await self._database.read(threads.find, ids)}
        for thread_id in ids:
            if owners.get(thread_id, caller.id) != caller.id or not PATH_STEP.fullmatch(thread_id):
                raise UnknownThread(thread_id)
        return [thread_id for thread_id in ids if thread_id not in owners]

    async def _adopt(self, caller: Caller, found: Mapping[str, Thread | None]) -> dict[str, Thread]:
        metadata_by_id = {}
        for thread_id, thread in found.items():
            # A server reads a UUID in any spelling, and a second spelling would be a second queue on one thread.
            if not (thread and thread.id == thread_id and _belongs_to(caller, thread)):
                raise UnknownThread(thread_id)
            metadata_by_id[thread_id] = _unmarked(thread).metadata
        return owned(caller.id, found, await self._database.write_on(found, threads.create, caller.id, metadata_by_id))


def _belongs_to(caller: Caller, thread: Thread) -> bool:
    """Return whether the caller owns a thread. An unmarked one belongs to its account, if that is the caller's own."""
    return bool(thread.metadata.get(OWNER, caller.upstream_token and caller.id) == caller.id)


def _unmarked(thread: Thread) -> Thread:
    return replace(thread, metadata={key: value for key, value in thread.metadata.items() if key != OWNER})


@contextmanager
def if_still_there(thread_id: str) -> Iterator[None]:
    """Turn the server's 404 for a thread into `UnknownThread`, as threads can be deleted directly on the server."""
    try:
        yield
    except Refusal as refused:
        if refused.is_not_found("thread"):
            raise UnknownThread(thread_id) from None
        raise
