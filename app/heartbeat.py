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
    """It has its own thread and connection, so that neither a busy event loop nor a backlog of writes delays it."""

    def __init__(self, database: Database, lost_after_seconds: float) -> None:
        self.id = str(uuid.uuid4())
        self._lost_after = lost_after_seconds
        self._transactions = database.own_connection()
        self._stopped = threading.Event()
        self._beat_at = time.monotonic()
        self._faltered_at = -math.inf

    @property
    def since(self) -> float:
        """A process that was last heard from before this time is lost."""
        return time.time() - self._lost_after

    @property
    def is_steady(self) -> bool:
        """Whether our own beats have been stored for a while. If not, the silence of others shows nothing."""
        now = time.monotonic()
        return now - self._beat_at < self._lost_after * 0.75 and now - self._faltered_at > self._lost_after

    @asynccontextmanager
    async def beating(self) -> AsyncIterator["Heartbeat"]:
        """The first beat is stored before this is entered. Leaving it tells the others that we have gone."""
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
        with suppress(DatabaseUnavailable):  # That has been logged, and the gap tells of it.
            self._transactions.run(partial(processes.beat, process=self.id, last=last), writes=True)
            now = time.monotonic()
            if now - self._beat_at > self._lost_after * 0.75:
                self._faltered_at = now
            self._beat_at = now
