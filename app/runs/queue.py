"""Decides where and when a run is executed: DBOS among servers, and a plain task in a command."""

import asyncio
import time
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextvars import Context
from typing import TYPE_CHECKING, Any, Protocol

# Import this now. DBOS would import it in a thread, and a query built in another thread could find it half loaded.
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
_MISSED_SECONDS = 10


Execute = Callable[[RunSegment], Coroutine[Any, Any, bool]]
"""Makes one attempt at a segment. It returns False if the attempt failed and the segment must be recovered."""


class RunQueue(Protocol):
    """Schedules the segments of runs, and the deliveries to their webhooks."""

    async def open(self) -> None:
        """Get ready to start segments, or raise `Unavailable`."""

    async def start(self, segment: RunSegment) -> None:
        """Start a segment in this process."""

    async def enqueue(self, segment: RunSegment, delay: float) -> None:
        """Queue a segment for any process to start, no sooner than `delay` seconds from now."""

    async def deliver(self, run_id: str) -> None:
        """Queue the run's undelivered webhook events for any process to post."""

    async def recover(self, lost_processes: Collection[str], orphans: Sequence[Row]) -> None:
        """Requeue the workflows of the lost processes, and queue each of `orphans` that has no workflow."""

    async def sweep(self) -> None:
        """Delete the workflows that no run needs any more, and queue any run that has been missed."""

    async def close(self) -> None: ...


class LocalQueue:
    """The queue of a command. It executes only the segments that it is given, and they end with its process."""

    def __init__(self, execute: Execute, database: Database, workload: Workload) -> None:
        self._execute = execute
        self._database = database
        self._workload = workload

    async def start(self, segment: RunSegment) -> None:
        self._workload.spawn(self._execute(segment), None)

    async def enqueue(self, segment: RunSegment, delay: float) -> None:
        """Start the segment once `delay` has passed and no other run is ahead of it on its threads."""
        due = time.monotonic() + delay
        while not self._workload.draining:
            row = await self._database.read(runs.find, segment.run_id)
            if time.monotonic() >= due and not (row and row.behind):
                return await self.start(segment)
            await asyncio.sleep(_POLL_SECONDS)
        return None

    async def open(self) -> None:
        """Do nothing, as this queue needs no setup."""

    async def deliver(self, run_id: str) -> None:
        """Do nothing, as only servers post to webhooks."""

    async def recover(self, lost_processes: Collection[str], orphans: Sequence[Row]) -> None:
        """Do nothing, as only servers recover runs."""

    async def sweep(self) -> None:
        """Do nothing, as this queue stores nothing."""

    async def close(self) -> None:
        """Do nothing, as the workload owns this queue's tasks."""


class DbosQueue:
    """The queue of a server. DBOS is launched on first use, so a server without runs saves its memory and threads."""

    def __init__(self, execute: Execute, webhooks: Webhooks, database: Database, limits: Limits, process: str) -> None:
        self._execute = execute
        self._webhooks = webhooks
        self._database = database
        self._limits = limits
        self._process = process
        self._launching: asyncio.Task[Workflows] | None = None
        self._workflows: Workflows | None = None
        self._attempts: dict[RunSegment, asyncio.Task[bool]] = {}

    async def open(self) -> None:
        await self._launched()

    async def start(self, segment: RunSegment) -> None:
        """Start a segment without a workflow. If this process is lost, another queues the run from its row."""
        workflows = await self._launched()
        self._attempt_at(segment).add_done_callback(lambda _: workflows.wake())

    async def enqueue(self, segment: RunSegment, delay: float) -> None:
        await (await self._launched()).enqueue(segment, delay)

    async def deliver(self, run_id: str) -> None:
        await (await self._launched()).enqueue_deliveries(await self._database.read(outbox.of_run, run_id))

    async def recover(self, lost_processes: Collection[str], orphans: Sequence[Row]) -> None:
        if self._workflows:  # Otherwise there is no run.
            await self._workflows.recover(lost_processes)
            await self._enqueue_missing(self._workflows, orphans)
            await self._workflows.enqueue_deliveries(await self._database.read(outbox.due_by, time.time()))

    async def sweep(self) -> None:
        if self._workflows:
            rows = await self._database.read(runs.runnable)
            await self._workflows.sweep(list(map(RunSegment.of, rows)))
            # Each process queues only its own runs. A run that was stored a moment ago is still being queued.
            late = time.time() - _MISSED_SECONDS
            own = [row for row in rows if row.process == self._process and (row.due_at or 0) < late]
            await self._enqueue_missing(self._workflows, own)
            await self._workflows.enqueue_deliveries(await self._database.read(outbox.due_by, time.time()))

    async def close(self) -> None:
        if self._launching:
            await asyncio.gather(self._launching, return_exceptions=True)
        if self._workflows:
            await self._workflows.close()

    async def _enqueue_missing(self, workflows: "Workflows", rows: Sequence[Row]) -> None:
        """Queue those of these runs that have neither a workflow nor an attempt in this process."""
        if missing := await workflows.without_workflow(list(map(RunSegment.of, rows))) - self._attempts.keys():
            # Read the rows again. An attempt that has ended since the first read has stored its end by now.
            for row in await self._database.read(runs.runnable):
                if (segment := RunSegment.of(row)) in missing and segment not in self._attempts:
                    await workflows.enqueue_again(segment, max((row.due_at or 0) - time.time(), 0))

    def _attempt_at(self, segment: RunSegment) -> asyncio.Task[bool]:
        """Return this process's attempt at the segment, starting one if there is none."""
        if segment not in self._attempts:
            self._attempts[segment] = asyncio.create_task(self._execute(segment), context=Context())
            self._attempts[segment].add_done_callback(lambda _: self._attempts.pop(segment))
        return self._attempts[segment]

    async def _execute_queued(self, segment: RunSegment) -> bool:
        return await asyncio.shield(self._attempt_at(segment))

    async def _launched(self) -> "Workflows":
        if self._workflows:
            return self._workflows
        if not self._launching or self._launching.done():
            self._launching = asyncio.create_task(self._launch(), context=Context())
        # A cancelled request must not leave DBOS half launched.
        return await asyncio.shield(self._launching)

    async def _launch(self) -> "Workflows":
        # Test the database first. In an outage DBOS would log a stack trace per request, and tell the caller nothing.
        await self._database.write_on((), write_nothing)
        module = await extras.load("app.runs.workflows")
        workflows: Workflows = await module.Workflows.launch(
            self._execute_queued, self._webhooks, self._database.address, self._limits, self._process
        )
        self._workflows = workflows
        await workflows.enqueue_deliveries(await self._database.read(outbox.due_by, time.time()))
        return workflows
