"""The turns and runs that this process has under way, how they are stopped, and periodic background tasks."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import Context
from typing import Any

from app.errors import Conflict, GatewayError, Unavailable, public_error

Interrupt = Callable[[], object]


@asynccontextmanager
async def every(seconds: float, work: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Meanwhile, `work` is done at once and then after each pause. One that fails is tried again."""

    async def repeat() -> None:
        while True:
            try:
                await work()
            except Exception as error:
                public_error(error)  # That logs it, unless the database has.
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


class Interrupted(Unavailable):
    """The work was ended by what happened to its process, and by no fault of its own."""

    phrase = "interrupted"


class Cancelled(Conflict):
    phrase = "cancelled"


class HandedOver(Interrupted):
    """Stops a run in this process alone. Its turns stay open, for its next attempt to go on with."""

    def __init__(self) -> None:
        super().__init__("Another process goes on with this turn.")


class CancelScope:
    """Stops one piece of work from outside, for a reason that the work then ends with. The first reason counts."""

    def __init__(self) -> None:
        self.reason: GatewayError | None = None
        self._timeout: asyncio.Timeout | None = None

    def stop(self, reason: GatewayError) -> None:
        self.reason = self.reason or reason
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)

    @asynccontextmanager
    async def stoppable(self) -> AsyncIterator[None]:
        """What runs inside is cancelled by a stop, also by an earlier one, and the reason is raised."""
        try:
            async with asyncio.timeout(0 if self.reason else None) as self._timeout:
                yield
        except TimeoutError as error:
            raise self.reason or error from None
        finally:
            self._timeout = None


class Workload:
    """A process stops in two steps: it takes no more work, and after a grace period it interrupts what is left."""

    def __init__(self, grace_seconds: float) -> None:
        self._grace_seconds = grace_seconds
        self._under_way: dict[object, Interrupt | None] = {}
        self._deadline = math.inf
        self._overdue = False
        self._drained = asyncio.Event()

    @property
    def draining(self) -> bool:
        return self._deadline < math.inf

    @contextmanager
    def holding(self, interrupt: Interrupt) -> Iterator[None]:
        """For work in the caller's own task."""
        self._add(key := object(), interrupt)
        try:
            yield
        finally:
            self._remove(key)

    def spawn(
        self, work: Coroutine[Any, Any, object], interrupt: Interrupt | None, context: Context | None = None
    ) -> asyncio.Task[object]:
        """For work in a task of its own. Without `interrupt`, it is part of other work, which stops it."""
        task = asyncio.create_task(work, context=context)
        task.add_done_callback(self._remove)
        self._add(task, interrupt)
        return task

    def drain(self, seconds: float | None = None) -> None:
        """Take no more work. `seconds` replaces the grace period, and a later call can only shorten that."""
        loop = asyncio.get_running_loop()
        at = loop.time() + (self._grace_seconds if seconds is None else seconds)
        if at < self._deadline:
            self._deadline = at
            loop.call_at(at, self._interrupt_all)
        if not self._under_way:
            self._drained.set()

    async def drained(self) -> None:
        """Returns once it is draining, and nothing is under way."""
        await self._drained.wait()

    async def close(self, seconds: float | None = None) -> None:
        self.drain(seconds)
        await self.drained()

    def _add(self, key: object, interrupt: Interrupt | None) -> None:
        self._under_way[key] = interrupt
        self._drained.clear()
        if self._overdue and interrupt:
            asyncio.get_running_loop().call_soon(interrupt)

    def _remove(self, key: object) -> None:
        del self._under_way[key]
        if self.draining and not self._under_way:
            self._drained.set()

    def _interrupt_all(self) -> None:
        self._overdue = True
        for interrupt in filter(None, self._under_way.values()):
            interrupt()
