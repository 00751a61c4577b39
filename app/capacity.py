"""How much work this process takes on at once."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from app.errors import TooMany
from app.settings import Limits


class Capacity:
    """Turns and runs are counted together, and refused past the limits. The calls inside a run wait instead."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._total = 0
        self._per_caller: Counter[str] = Counter()
        self._calls = asyncio.Semaphore(limits.turns)
        self._calls_per_caller: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def refusal(self, caller_id: str) -> TooMany | None:
        most, each = self._limits.turns, self._limits.turns_per_caller
        if self._total >= most:
            return TooMany(f"The server is at its limit of {most} turns and runs. Try again shortly.", retry_after=1)
        if self._per_caller[caller_id] >= each:
            return TooMany(f"You are at your limit of {each} turns and runs. Wait for one.", retry_after=1)
        return None

    def take(self, caller_id: str) -> None:
        self._total += 1
        self._per_caller[caller_id] += 1

    def release(self, caller_id: str) -> None:
        self._total -= 1
        self._per_caller[caller_id] -= 1
        if not self._per_caller[caller_id]:
            del self._per_caller[caller_id]

    @asynccontextmanager
    async def call_slot(self, caller_id: str) -> AsyncIterator[None]:
        """First come, first served. The caller's own share comes first, so that no caller fills the common queue."""
        own = self._calls_per_caller.get(caller_id)
        if own is None:
            own = self._calls_per_caller[caller_id] = asyncio.Semaphore(self._limits.turns_per_caller)
        async with own, self._calls:
            yield
