"""Limits on what a run may spend."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt

from muster.exceptions import BudgetExceeded, ConfigError
from muster.models.usage import Usage
from muster.runtime.timing import out_of_time
from muster.validation import validated

Pricer = Callable[[Mapping[str, int]], float]


class Budget(BaseModel):
    """The limits alone. None means no limit."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_calls: NonNegativeInt | None = None
    max_tokens: NonNegativeInt | None = None
    max_cost: NonNegativeFloat | None = None
    max_seconds: NonNegativeFloat | None = None

    @classmethod
    def of(cls, limits: object) -> "Budget":
        """From a dict or a manager. Unknown keys and negative values are a `ValueError`."""
        if isinstance(limits, BudgetManager):
            return limits.limits
        return validated(cls, {} if limits is None else limits, lambda problem: ConfigError(f"budget: {problem}"))

    def under(self, ceiling: "Budget") -> "Budget":
        """The lower of each limit."""
        both = {name: (value, getattr(ceiling, name)) for name, value in self}
        return Budget(**{name: min((v for v in pair if v is not None), default=None) for name, pair in both.items()})


class BudgetManager:
    """Counts calls, tokens, cost and time against limits. Runs that share one add up. Thread-safe.

    `pricer(usage)` gives a call's cost. Without it, a call costs what its model's `price` says.
    """

    def __init__(
        self,
        max_calls: int | None = None,
        max_tokens: int | None = None,
        max_cost: float | None = None,
        max_seconds: float | None = None,
        pricer: Pricer | None = None,
    ) -> None:
        limits = Budget.of(dict(zip(Budget.model_fields, (max_calls, max_tokens, max_cost, max_seconds), strict=True)))
        self.max_calls = limits.max_calls
        self.max_tokens = limits.max_tokens
        self.max_cost = limits.max_cost
        self.max_seconds = limits.max_seconds
        self.pricer = pricer
        self._started = time.monotonic()
        self._calls = self._in_flight = self._tokens = 0
        self._cost = 0.0
        self._claims: list[Usage] = []
        """What the calls in flight are expected to spend."""
        self._waiters: list[Future[None]] = []
        self._lock = threading.RLock()

    @property
    def limits(self) -> Budget:
        return Budget.of({name: getattr(self, name) for name in Budget.model_fields})

    @property
    def seconds_left(self) -> float | None:
        return None if self.max_seconds is None else self.max_seconds - (time.monotonic() - self._started)

    def reserve(self) -> None:
        """Take one call, or raise `BudgetExceeded` where a limit has been reached. `commit` must follow."""
        with self._lock:
            self._check()
            self._in_flight += 1

    def commit(self, usage: Mapping[str, int] | None = None) -> None:
        """End a reserved call, failed or not."""
        cost = self.pricer(usage) if self.pricer and usage else 0
        self._record(int((usage or {}).get("total_tokens") or 0), cost)

    settle = commit

    async def claim(self, estimate: Callable[[], Usage]) -> Usage:
        """`reserve` for calls that run in parallel. Give the result to `redeem` afterwards.

        Tokens are known only after a call. So while those in flight may use up what is left, this one waits for
        their real figures, and the limit is passed by one call at most.
        """
        counted = self.max_tokens is not None or self.max_cost is not None
        claim = self._priced(estimate()) if counted else Usage()
        while True:
            with self._lock:
                self._check()
                if not (counted and self._reached(sum(self._claims, Usage()))):
                    self._in_flight += 1
                    self._claims.append(claim)
                    return claim
                # The runs that share a manager may be on different event loops.
                self._waiters.append(waiter := Future[None]())
            await asyncio.wrap_future(waiter)

    def has_room_after(self, spent: Usage) -> bool:
        """For a call in flight, which has spent that much."""
        return self._reached(self._priced(spent)) is None

    def redeem(self, claim: Usage, spent: Usage) -> None:
        with self._lock:
            self._claims.remove(claim)
            try:
                spent = self._priced(spent)
            finally:
                self._record(spent.total_tokens, spent.cost)

    def carry_over(self, calls: Iterable[Usage], seconds: float) -> None:
        """Count what the same run spent before this manager was made."""
        self._started -= seconds
        for spent in map(self._priced, calls):
            self._record(spent.total_tokens, spent.cost)

    def snapshot(self) -> dict[str, Any]:
        with self._lock:
            return {
                "calls": self._calls,
                "in_flight": self._in_flight,
                "tokens": self._tokens,
                "cost": self._cost,
                "elapsed_seconds": round(time.monotonic() - self._started, 3),
                "limits": self.limits.model_dump(),
            }

    def _priced(self, usage: Usage) -> Usage:
        return replace(usage, cost=self.pricer(usage.counts())) if self.pricer else usage

    def _record(self, tokens: int, cost: float) -> None:
        with self._lock:
            self._in_flight = max(self._in_flight - 1, 0)
            self._calls += 1
            self._tokens += tokens
            self._cost += cost
            waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if waiter.set_running_or_notify_cancel():
                waiter.set_result(None)

    def _check(self) -> None:
        if self.max_seconds is not None and time.monotonic() - self._started >= self.max_seconds:
            raise out_of_time()
        out_of_calls = self.max_calls is not None and self._calls + self._in_flight >= self.max_calls
        if limit := "max_calls" if out_of_calls else self._reached(Usage()):
            raise BudgetExceeded(
                f"The budget is spent: {limit} is {getattr(self, limit):g}. Raise it, or ask for less."
            )

    def _reached(self, more: Usage) -> str | None:
        """The limit that is used up once `more` is spent too."""
        if self.max_tokens is not None and self._tokens + more.total_tokens >= self.max_tokens:
            return "max_tokens"
        if self.max_cost is not None and self._cost + more.cost >= self.max_cost:
            return "max_cost"
        return None
