"""How much work is taken on: by this process at once, and for one caller in a day."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from weakref import WeakValueDictionary

from app.errors import ShuttingDown, TooMany
from app.monitoring import metrics
from app.settings import Limits
from app.store import spending
from app.store.database import Database
from app.workload import Workload
from muster.run.context import RunContext

_DAY_SECONDS = 86_400


class Capacity:
    """Turns and runs are counted together, and refused past the limits. The calls inside a run wait instead."""

    def __init__(self, limits: Limits, database: Database, workload: Workload) -> None:
        self._limits = limits
        self._database = database
        self._workload = workload
        self.in_flight = 0
        self._per_caller: Counter[str] = Counter()
        self._calls = asyncio.Semaphore(limits.turns)
        self._calls_per_caller: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._runs_per_caller: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def admit(self, caller_id: str, phrase: str | None = None) -> None:
        """Take a slot for a new turn or run, or raise why there is none. `phrase` is that of a refusal at a limit."""
        await self._check_daily_caps(caller_id)
        if self._workload.draining:
            raise ShuttingDown
        most, each = self._limits.turns, self._limits.turns_per_caller
        if self.in_flight >= most:
            detail = f"The server is at its limit of {most} turns and runs. Try again shortly."
            raise TooMany(detail, retry_after=1, phrase=phrase)
        if self._per_caller[caller_id] >= each:
            detail = f"You are at your limit of {each} turns and runs. Wait for one."
            raise TooMany(detail, retry_after=1, phrase=phrase)
        self.take(caller_id)

    @asynccontextmanager
    async def admission(self, caller_id: str, phrase: str | None = None) -> AsyncIterator[None]:
        """The same, with the slot released on leaving."""
        await self.admit(caller_id, phrase)
        try:
            yield
        finally:
            self.release(caller_id)

    def take(self, caller_id: str) -> None:
        """For work that was admitted earlier, perhaps by another process."""
        self.in_flight += 1
        self._per_caller[caller_id] += 1

    def release(self, caller_id: str) -> None:
        self.in_flight -= 1
        self._per_caller[caller_id] -= 1
        if not self._per_caller[caller_id]:
            del self._per_caller[caller_id]

    @asynccontextmanager
    async def call_slot(self, caller_id: str) -> AsyncIterator[None]:
        """First come, first served. The caller's own share comes first, so that no caller fills the common queue."""
        async with (
            self._calls_per_caller.setdefault(caller_id, asyncio.Semaphore(self._limits.turns_per_caller)),
            self._calls,
        ):
            yield

    def run_slot(self, caller_id: str) -> asyncio.Semaphore:
        """Return what one of a caller's runs holds while this process works on it."""
        return self._runs_per_caller.setdefault(caller_id, asyncio.Semaphore(self._limits.runs_per_caller))

    def apply_limits(self, run: RunContext, caller_id: str, cache_scope: str) -> None:
        """Give each turn of a run without threads a turn's time limit and a slot, and have it logged and counted."""
        run.timeout = min(run.timeout or self._limits.turn_seconds, self._limits.turn_seconds)
        run.caller, run.cache_scope = caller_id, cache_scope
        run.shared_slot = partial(self.call_slot, caller_id)
        run.on_turn_end = partial(metrics.turn_ended, "call")

    async def _check_daily_caps(self, caller_id: str) -> None:
        """What is under way when a caller reaches one is finished."""
        caps = {"daily_tokens": self._limits.daily_tokens, "daily_cost": self._limits.daily_cost}
        if not any(caps.values()):
            return
        today = await self._database.read(spending.of_today, caller_id)
        for (name, cap), spent in zip(caps.items(), today, strict=True):
            if cap and spent >= cap:
                raise TooMany(
                    f"You have reached today's cap of {cap:,} (limits.{name}). It lifts at midnight UTC.",
                    retry_after=math.ceil(_DAY_SECONDS - time.time() % _DAY_SECONDS),
                    phrase="daily cap reached",
                )
