"""This process's heartbeat, by which the others that share its database know that it is alive."""

import asyncio
import math
import threading
import time
import uuid
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial

from app.store import processes
from app.store.database import Database
from app.store.transactions import DatabaseUnavailable

_LAST_BEAT_SECONDS = 1


class Heartbeat:
    """Stores heartbeats from its own thread and connection, so that no busy loop or backlog of writes delays them."""

    def __init__(self, database: Database, lost_after_seconds: float) -> None:
        self.id = str(uuid.uuid4())
        self._lost_after = lost_after_seconds
        self._transactions = database.own_connection()
        self._stopped = threading.Event()
        self._beat_at = time.monotonic()
        self._last_gap_at = -math.inf

    @property
    def cutoff(self) -> float:
        """The cutoff time: a process whose last heartbeat is older counts as lost."""
        return time.time() - self._lost_after

    @property
    def is_steady(self) -> bool:
        """Whether this process's beats have been stored for a while. If not, others' missing beats prove nothing."""
        now = time.monotonic()
        return now - self._beat_at < self._lost_after * 0.75 and now - self._last_gap_at > self._lost_after

    @asynccontextmanager
    async def beating(self) -> AsyncIterator["Heartbeat"]:
        """Store heartbeats during the block, the first before it begins. On leaving, mark this process as gone."""
        started: Future[None] = Future()
        thread = threading.Thread(target=self._beat_until_stopped, args=[started], name="muster-heartbeat", daemon=True)
        thread.start()
        try:
            await asyncio.wrap_future(started)
            yield self
        finally:
            self._stopped.set()
            await asyncio.to_thread(thread.join, _LAST_BEAT_SECONDS)

    def _beat_until_stopped(self, started: Future[None]) -> None:
        self._beat()
        if started.set_running_or_notify_cancel():
            started.set_result(None)
        while not self._stopped.wait(self._lost_after / 4):
            self._beat()
        self._beat(last=True)
        self._transactions.close()

    def _beat(self, *, last: bool = False) -> None:
        with suppress(DatabaseUnavailable):  # It is logged already, and the next beat notices the gap.
            self._transactions.run(partial(processes.beat, process=self.id, last=last), writes=True)
            now = time.monotonic()
            if now - self._beat_at > self._lost_after * 0.75:
                self._last_gap_at = now
            self._beat_at = now
