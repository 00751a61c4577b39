"""A timeout that is cheap to put off, for code that does so with every token."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Deadline:
    """Putting it off only notes the new time. `asyncio.Timeout.reschedule` would replace a timer each time."""

    def __init__(self, timeout: asyncio.Timeout) -> None:
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._due = self._alarm_at = math.inf
        self._alarm: asyncio.TimerHandle | None = None

    def set(self, seconds: float) -> None:
        """Expire `seconds` from now; never, for `math.inf`."""
        self._due = self._loop.time() + seconds
        if self._due < self._alarm_at:
            self._arm()

    def expire(self) -> None:
        """Now, whatever is set afterwards."""
        if not self._timeout.expired():
            self._timeout.reschedule(0)

    def close(self) -> None:
        if self._alarm:
            self._alarm.cancel()

    def _arm(self) -> None:
        self.close()
        self._alarm_at = self._due
        self._alarm = self._loop.call_at(self._due, self._ring) if self._due < math.inf else None

    def _ring(self) -> None:
        if self._due > self._alarm_at:
            self._arm()
        elif not self._timeout.expired():
            self._timeout.reschedule(self._due)


@asynccontextmanager
async def deadline_in(seconds: float) -> AsyncIterator[Deadline]:
    """Raises `TimeoutError` in the task that entered it, once the deadline passes."""
    async with asyncio.timeout(None) as timeout:
        deadline = Deadline(timeout)
        deadline.set(seconds)
        try:
            yield deadline
        finally:
            deadline.close()
