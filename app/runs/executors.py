"""What carries a run's attempts out: DBOS on a server, plain tasks in a command."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextvars import Context
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

# DBOS would import this in a thread, and a query that is built in another meanwhile can find it half loaded.
import sqlalchemy.orm  # noqa: F401

from app.runs.steps import Leg, Play
from app.store import health
from app.store.database import Database
from app.workload import Workload

if TYPE_CHECKING:
    from app.runs.workflows import Workflows


class Executor(Protocol):
    durable: bool

    async def open(self) -> None:
        """Raises `Unavailable` where no leg could be started."""

    async def start(self, leg: Leg) -> None:
        """Returns once it is under way."""

    async def resume(self, leg: Leg) -> None:
        """Have some process take up a leg whose own has stopped. Returns once one has."""

    async def sweep(self, under_way: Callable[[], Awaitable[Collection[Leg]]]) -> None:
        """Drop the checkpoints that no leg needs any more."""

    async def close(self) -> None: ...


class Tasks:
    """For a command: it keeps no checkpoints, and its runs end with its process."""

    durable = False

    def __init__(self, play: Play, workload: Workload) -> None:
        self._play = play
        self._workload = workload

    async def open(self) -> None:
        """It needs nothing."""

    async def start(self, leg: Leg) -> None:
        self._workload.spawn(self._play(leg, self), None)

    resume = start

    async def sweep(self, under_way: Callable[[], Awaitable[Collection[Leg]]]) -> None:
        """It keeps none."""

    async def close(self) -> None:
        """Its tasks are the workload's."""

    async def step(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        await work()

    async def wait(self, tasks: list[Any], *, return_when: str) -> tuple[Any, Any]:
        return await asyncio.wait(tasks, return_when=return_when)


class Durable:
    """DBOS, launched when it is first needed: a server that gets no runs is spared its memory and its threads."""

    durable = True

    def __init__(self, play: Play, database: Database) -> None:
        self._play = play
        self._database = database
        self._launching: asyncio.Task[Workflows] | None = None
        self._workflows: Workflows | None = None

    async def open(self) -> None:
        await self._launched()

    async def start(self, leg: Leg) -> None:
        await (await self._launched()).start(leg)

    async def resume(self, leg: Leg) -> None:
        await (await self._launched()).resume(leg)

    async def sweep(self, under_way: Callable[[], Awaitable[Collection[Leg]]]) -> None:
        if self._workflows:
            await self._workflows.sweep(under_way)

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
        await self._database.write(health.write_nothing)
        module = await asyncio.to_thread(import_module, "app.runs.workflows")
        workflows: Workflows = await module.Workflows.launch(self._play, self._database.address)
        self._workflows = workflows
        return workflows
