"""Decides where and when a run is executed: DBOS among servers, and a plain task in a command."""

import asyncio
import time
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextvars import Context
from typing import TYPE_CHECKING, Any, Protocol

# DBOS would import this in a thread, and a query that is built in another meanwhile can find it half loaded.
import sqlalchemy.orm  # noqa: F401

from app.runs.webhooks import Webhooks
from app.settings import Limits
from app.store import outbox, runs
from app.store.connection import Row
from app.store.database import Database, write_nothing
from app.store.runs import RunSegment
from app.workload import Workload
from muster import extras

if TYPE_CHECKING:
    from app.runs.workflows import Workflows

_POLL_SECONDS = 0.2


Execute = Callable[[RunSegment], Coroutine[Any, Any, bool]]
"""Makes an attempt. False where the job is left for another."""


class RunQueue(Protocol):
    async def open(self) -> None:
        """Raise `Unavailable` where no job could be started."""

    async def start(self, segment: RunSegment) -> None:
        """Begin a job in this process."""

    async def enqueue(self, segment: RunSegment, delay: float) -> None:
        """Have some process begin a job, in its turn and after `delay` seconds."""

    async def deliver(self, run_id: str) -> None:
        """Have some process post the events of that run that wait for its webhook."""

    async def recover(self, lost_processes: Collection[str], orphans: Sequence[Row]) -> None:
        """Queue again what those processes had, and those runs in particular."""

    async def sweep(self) -> None:
        """Drop what no run needs any more, and queue any run that has been missed."""

    async def close(self) -> None: ...


class LocalQueue:
    """For a command. It runs only the jobs that it is given, and they end with its process."""

    def __init__(self, execute: Execute, database: Database, workload: Workload) -> None:
        self._execute = execute
        self._database = database
        self._workload = workload

    async def start(self, segment: RunSegment) -> None:
        self._workload.spawn(self._execute(segment), None)

    async def enqueue(self, segment: RunSegment, delay: float) -> None:
        """It also waits for the runs ahead of it on its threads."""
        due = time.monotonic() + delay
        while not self._workload.draining:
            row = await self._database.read(runs.find, segment.run_id)
            if time.monotonic() >= due and not (row and row.behind):
                return await self.start(segment)
            await asyncio.sleep(_POLL_SECONDS)
        return None

    async def open(self) -> None:
        """It needs nothing."""

    async def deliver(self, run_id: str) -> None:
        """That is left to the servers."""

    async def recover(self, lost_processes: Collection[str], orphans: Sequence[Row]) -> None:
        """That is left to the servers."""

    async def sweep(self) -> None:
        """It stores nothing."""

    async def close(self) -> None:
        """Its tasks are the workload's."""


class DbosQueue:
    """DBOS, launched when it is first needed: a server that sees no runs is spared its memory and its threads."""

    def __init__(self, execute: Execute, webhooks: Webhooks, database: Database, limits: Limits, process: str) -> None:
        self._execute = execute
        self._webhooks = webhooks
        self._database = database
        self._limits = limits
        self._process = process
        self._launching: asyncio.Task[Workflows] | None = None
        self._workflows: Workflows | None = None

    async def open(self) -> None:
        await self._launched()

    async def start(self, segment: RunSegment) -> None:
        (await self._launched()).start(segment)

    async def enqueue(self, segment: RunSegment, delay: float) -> None:
        await (await self._launched()).enqueue(segment, delay)

    async def deliver(self, run_id: str) -> None:
        await (await self._launched()).enqueue_deliveries(await self._database.read(outbox.of_run, run_id))

    async def recover(self, lost_processes: Collection[str], orphans: Sequence[Row]) -> None:
        if self._workflows:  # Otherwise there is no run.
            await self._workflows.recover(lost_processes)
            await self._workflows.enqueue_missing(orphans)
            await self._workflows.enqueue_deliveries(await self._database.read(outbox.due_by, time.time()))

    async def sweep(self) -> None:
        if self._workflows:
            await self._workflows.sweep(lambda: self._database.read(runs.runnable), self._process)
            await self._workflows.enqueue_deliveries(await self._database.read(outbox.due_by, time.time()))

    async def close(self) -> None:
        if self._launching:
            await asyncio.gather(self._launching, return_exceptions=True)
        if self._workflows:
            await self._workflows.close()

    async def _launched(self) -> "Workflows":
        if self._workflows:
            return self._workflows
        if not self._launching or self._launching.done():
            self._launching = asyncio.create_task(self._launch(), context=Context())
        # A request that is given up must not leave DBOS half launched.
        return await asyncio.shield(self._launching)

    async def _launch(self) -> "Workflows":
        # Of a database that is away, DBOS would log a stack trace for each request, and tell the caller nothing.
        await self._database.write_on((), write_nothing)
        module = await extras.load("app.runs.workflows")
        workflows: Workflows = await module.Workflows.launch(
            self._execute, self._webhooks, self._database.address, self._limits, self._process
        )
        self._workflows = workflows
        await workflows.enqueue_deliveries(await self._database.read(outbox.due_by, time.time()))
        return workflows
