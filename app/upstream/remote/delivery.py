"""Writes the inbox into remote threads: all threads at once, one writer to each, and never during a run."""

import asyncio
import logging
import math
import time
import uuid
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import NamedTuple

from cachetools import TTLCache

from app.auth.caller import Caller, Source
from app.errors import GatewayError, public_error
from app.settings import Limits
from app.store import inbox, turns
from app.store.database import Database
from app.store.inbox import PendingNotice
from app.upstream.remote.client import Refusal, gather_or_cancel
from app.upstream.remote.server import RemoteServer
from muster.teams.messages import ThreadMessage

logger = logging.getLogger("app.upstream.remote.courier")

_POLL_SECONDS = 0.2
"""How often to check the lease of another process, which has no way to wake this one."""
_LEASE_MARGIN_SECONDS = 5
_SWEEP_SECONDS = 1
_SWEEP_THREADS = 256
_LONGEST_PAUSE_SECONDS = 10
_REMEMBERED = 100_000
_REMEMBERED_SECONDS = 3600


class _Retry(NamedTuple):
    pause: float = 0.5
    at: float = 0


class NoticeDelivery:
    """Delivers notices to remote threads under leases, and retries those that fail.

    Callers' upstream tokens are kept in memory only, so after a restart their notices wait for their next request.
    """

    def __init__(self, database: Database, servers: Callable[[str | None], RemoteServer], limits: Limits) -> None:
        self._database = database
        self._servers = servers
        self._seconds = limits.upstream_seconds
        self._tasks: set[asyncio.Task[None]] = set()
        self._released = asyncio.Event()
        self._tokens: TTLCache[str, str] = TTLCache(_REMEMBERED, _REMEMBERED_SECONDS)
        self._retries: TTLCache[str, _Retry] = TTLCache(_REMEMBERED, _REMEMBERED_SECONDS)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Retry failed deliveries during the block. On leaving it, give the writes under way time to end."""
        sweeping = asyncio.create_task(self._sweep())
        try:
            yield
        finally:
            sweeping.cancel()
            await asyncio.wait([sweeping, *self._tasks], timeout=_LEASE_MARGIN_SECONDS)
            for task in self._tasks:
                task.cancel()
            await asyncio.wait([sweeping, *self._tasks])

    def send(self, caller: Caller, thread_ids: Collection[str]) -> asyncio.Task[None]:
        if caller.upstream_token:
            self._tokens[caller.id] = caller.upstream_token
        return self._start(self._deliver(caller.id, self._servers(caller.upstream_token), thread_ids))

    async def deliver(self, caller: Caller, thread_ids: Collection[str]) -> None:
        """Wait until each idle one of these threads has received its notices, or its delivery has failed."""
        await asyncio.wait([self.send(caller, thread_ids)], timeout=self._seconds)

    async def pending_for_turn(self, caller: Caller, thread_id: str) -> list[PendingNotice]:
        """Wait until no delivery is writing to a turn's thread, and return the notices that still wait for it."""
        while True:
            released = self._released
            if (pending_notices := await self._database.read(inbox.for_turn, caller.id, thread_id)) is not None:
                return pending_notices
            await _wait_for_release(released)

    async def mark_delivered(self, pending_notices: Sequence[PendingNotice]) -> None:
        """Remove from the inbox the notices that a turn has put into its thread."""
        if pending_notices:
            await self._database.write_on(
                {each.thread_id for each in pending_notices}, inbox.mark_delivered, pending_notices
            )

    async def is_idle(self, server: RemoteServer, thread_id: str) -> bool:
        """Return whether a thread has no active run, after cancelling any run whose turn has already ended."""
        if active := await server.active_runs(thread_id):
            for run_id in await self._database.read(turns.abandoned_runs, thread_id, active):
                await server.cancel_run(thread_id, run_id)
            active = await server.active_runs(thread_id)
        return not active

    def clear_soon(self, owner: str, thread_id: str) -> None:
        """Try once, in the background, to cancel a thread's abandoned runs. Its next turn or notice tries again."""

        async def clear(server: RemoteServer) -> None:
            with suppress(GatewayError):
                await self.is_idle(server, thread_id)

        if server := self._server_for(owner):
            self._start(clear(server))

    def _server_for(self, owner: str) -> RemoteServer | None:
        """Return the server as `owner` sees it, or None if the owner has an account there and its token is unknown."""
        token = self._tokens.get(owner)
        return self._servers(token) if token or not owner.startswith(f"{Source.DEERFLOW}:") else None

    def _start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _deliver(self, owner: str, server: RemoteServer, thread_ids: Collection[str]) -> None:
        holder, give_up = uuid.uuid4().hex, time.monotonic() + self._seconds
        try:
            while thread_ids and time.monotonic() < give_up:
                released = self._released
                claimed, thread_ids = await self._database.write_on(
                    thread_ids, inbox.claim_threads, owner, thread_ids, holder, self._seconds + _LEASE_MARGIN_SECONDS
                )
                await (
                    self._write_all(server, holder, claimed)
                    if claimed or not thread_ids
                    else _wait_for_release(released)
                )
        except Exception as error:
            public_error(error)  # This logs the error, unless the database has. The sweep tries again.

    async def _write_all(
        self, server: RemoteServer, holder: str, claimed: Mapping[str, Sequence[PendingNotice]]
    ) -> None:
        """Write to all claimed threads at once. Each is released when done, and those done together share a commit."""
        async with asyncio.TaskGroup() as group:
            writes = {group.create_task(self._write(server, *each)): each[0] for each in claimed.items()}
            while writes:
                done, _ = await asyncio.wait(writes, return_when=asyncio.FIRST_COMPLETED)
                arrived = [notice for write in done if write.result() for notice in claimed[writes[write]]]
                written = [writes.pop(write) for write in done]
                await self._database.write_on(written, inbox.release_threads, holder, written, arrived)
                self._released.set()
                self._released = asyncio.Event()

    async def _write(self, server: RemoteServer, thread_id: str, pending_notices: Sequence[PendingNotice]) -> bool:
        """Write notices to one thread, and return whether they need no further try."""
        retry = self._retries.pop(thread_id, None)
        pause = min((retry or _Retry()).pause * 2, _LONGEST_PAUSE_SECONDS)
        try:
            async with asyncio.timeout(self._seconds):
                if await self.is_idle(server, thread_id):
                    if await server.append(thread_id, messages_in(pending_notices)):
                        return True
                    pause = math.inf
        except Exception as error:
            if isinstance(error, Refusal) and error.is_not_found("thread"):
                logger.warning("Thread %s is gone upstream, and its notices with it", thread_id)
                return True
            if not retry:
                cause = "It was too slow." if isinstance(error, TimeoutError) else public_error(error)
                logger.warning("Notices for thread %s are kept for later: %r", thread_id, str(cause))
        self._retries[thread_id] = _Retry(pause, time.monotonic() + pause)
        return False

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            with suppress(GatewayError):  # The database has logged its failure.
                by_owner: dict[str, list[str]] = {}
                due = (row for row in await self._database.read(inbox.overdue) if self._is_due(*row))
                for owner, thread_id in islice(due, _SWEEP_THREADS):
                    by_owner.setdefault(owner, []).append(thread_id)
                servers = {owner: server for owner in by_owner if (server := self._server_for(owner))}
                started = [self._start(self._deliver(owner, servers[owner], by_owner[owner])) for owner in servers]
                await gather_or_cancel(map(asyncio.shield, started))

    def _is_due(self, owner: str, thread_id: str) -> bool:
        return self._retries.get(thread_id, _Retry()).at <= time.monotonic() and bool(self._server_for(owner))


def messages_in(pending_notices: Sequence[PendingNotice]) -> list[ThreadMessage]:
    """Return the notices' messages, keeping only the first of any that share an id."""
    by_id: dict[str, ThreadMessage] = {}
    for notice in pending_notices:
        by_id.setdefault(notice.message_id, notice.body)
    return list(by_id.values())


async def _wait_for_release(released: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_POLL_SECONDS):
            await released.wait()
