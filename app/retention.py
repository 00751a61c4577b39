"""Removes data: what has been kept for long enough, and all that one caller has."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass

from app.auth.caller import Caller
from app.errors import GatewayError, NotFound
from app.files import FileService
from app.runs.service import RunService
from app.settings import Retention
from app.store import callers, files, runs, threads, turns
from app.store.connection import DELETIONS, Connection
from app.store.database import Database
from app.teams.threads import ThreadAccess
from app.upstream.protocol import Catalog
from muster.run.views import Status

logger = logging.getLogger("app.upkeep")

_DAY_SECONDS = 86_400
_AT_ONCE = 100


@dataclass(frozen=True, slots=True)
class DataRetention:
    retention: Retention
    database: Database
    catalog: Catalog
    threads: ThreadAccess
    runs: RunService
    files: FileService

    @property
    def pause(self) -> float:
        """Seconds between two rounds of `expire`."""
        return min([600, *(days * _DAY_SECONDS / 4 for _, days in self.retention if days)])

    async def expire(self) -> None:
        if days := self.retention.run_days:
            while old := await self.database.read(runs.ended_before, time.time() - days * _DAY_SECONDS, _AT_ONCE):
                await self.database.write_on([*old, DELETIONS], runs.remove, old)
        if days := self.retention.thread_days:
            await self._expire_threads(time.time() - days * _DAY_SECONDS)
        if days := self.retention.file_days:
            await self.database.write(files.discard_unused, time.time() - days * _DAY_SECONDS)
        await self.files.purge()

    async def forget(self, caller: Caller) -> None:
        """Its work in flight is stopped first. Where this fails, it can be done again."""
        unfinished = await self.database.read(runs.unfinished, caller.id)
        for row in unfinished:
            await self.runs.cancel(caller, row.id)
        if any(row.status == Status.RUNNING for row in unfinished):
            await asyncio.sleep(1.5 * self.runs.limits.check_seconds)  # For the process that has it to stop its calls.
        for thread_id in await self.database.read(callers.thread_ids, caller.id):
            with suppress(NotFound):
                await self.threads.delete(caller, thread_id)
        for name in await self.database.read(callers.agent_names, caller.id):
            with suppress(NotFound):
                await self.catalog.delete_agent(caller, name)
        while rows := await self.database.read(runs.newest, caller.id, None, _AT_ONCE):
            await self.database.write(runs.remove, [row.id for row in rows])
        await self.database.write(callers.remove, caller.id)
        await self.files.purge()

    async def _expire_threads(self, since: float) -> None:
        after = ""
        while idle := await self.database.read(threads.idle, since, after, _AT_ONCE):
            after = idle[-1].id
            for row in idle:
                if await self.database.read(_is_unused, row.id, row.owner, since):
                    try:
                        await self.threads.delete(Caller.of(row.owner), row.id)
                    except NotFound:
                        pass  # Another replica was quicker.
                    except GatewayError as error:
                        logger.warning("Thread %r has expired, and stays for now: %r", row.id, str(error))


def _is_unused(db: Connection, thread_id: str, owner: str, since: float) -> bool:
    """A run that waits for a decision has no turn in flight, and needs its threads all the same."""
    needed = (thread_id in row.summary["thread_ids"].values() for row in runs.unfinished(db, owner))
    is_idle = any(row.updated_at < since for row in threads.find(db, [thread_id]))
    return is_idle and not turns.in_flight(db, [thread_id]) and not any(needed)
