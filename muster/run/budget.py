"""Limits on what a run may spend."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, PositiveInt

from muster.exceptions import AgentError, BudgetExceeded, ConfigError, RunTimeout
from muster.files.reading import FileLimits
from muster.usage import Usage
from muster.validation import validated

T = TypeVar("T")
TIMEOUT = "timeout"
Pricer = Callable[[Mapping[str, int]], float]


class CallTimeout(AgentError):
    """One call has exceeded its own timeout. This does not stop the run."""

    phrase = TIMEOUT

    def __init__(self) -> None:
        super().__init__(TIMEOUT)


class Budget(BaseModel):
    """The limits on a run's calls, tokens, cost and time. None means no limit."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_calls: NonNegativeInt | None = None
    max_tokens: NonNegativeInt | None = None
    max_cost: NonNegativeFloat | None = None
    max_seconds: NonNegativeFloat | None = None

    @classmethod
    def of(cls, limits: object) -> "Budget":
        """Read the limits from a dict or a `BudgetManager`. Unknown keys and negative values raise `ValueError`."""
        if isinstance(limits, BudgetManager):
            return limits.limits
        return validated(cls, {} if limits is None else limits, lambda problem: ConfigError(f"budget: {problem}"))

    def under(self, ceiling: "Budget") -> "Budget":
        """Return a budget with the lower of each pair of limits."""
        both = {name: (value, getattr(ceiling, name)) for name, value in self}
        return Budget(**{name: min((v for v in pair if v is not None), default=None) for name, pair in both.items()})


class RunLimits(FileLimits, frozen=True):
    rounds: PositiveInt = 50
    """Rounds of a run, as `rounds` or `max_rounds`. More is a 400."""
    plan_tasks: PositiveInt = 200
    """Tasks in a plan. A leader is asked to correct a longer plan, and a supervisor's extra tasks are not run."""
    team_agents: PositiveInt = 256
    """Agents in a team with its leader, or in an `order`: more is a 400. Also the calls that a run makes at once."""
    run_chars: PositiveInt = 4 * 2**20
    """Characters in all a run's replies, at which it stops as for a spent budget. For a long prompt the limit is 16
    times the prompt's length, but at most 8 times this value."""

    def max_reply_chars(self, prompt: str) -> int:
        """Return the cap on a run's reply characters: `run_chars`, or up to 8 times that if the prompt is long.

        Replies that merely quote a long prompt would otherwise use it up.
        """
        return min(max(self.run_chars, 16 * len(prompt)), 8 * self.run_chars)


class BudgetReserve(NamedTuple):
    """The part of a budget that is kept back for a later call."""

    calls: int = 0
    tokens: float = 0
    cost: float = 0
    seconds: float = 0


NO_RESERVE = BudgetReserve()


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
            self._check(NO_RESERVE)
            self._in_flight += 1

    def commit(self, usage: Mapping[str, int] | None = None) -> None:
        """Count a reserved call and its usage as spent, whether or not the call failed."""
        cost = self.pricer(usage) if self.pricer and usage else 0
        self._record(int((usage or {}).get("total_tokens") or 0), cost)

    settle = commit

    async def claim(self, estimate: Callable[[], Usage], reserve: BudgetReserve | None = NO_RESERVE) -> Usage:
        """Reserve a call that may run in parallel with others. Pass the result to `settle_claim` afterwards.

        Tokens are known only after a call. While the calls in flight might use up the budget, this waits for their real
        usage, so a limit is exceeded by one call at most. With `reserve=None` the call is the one that the reserve was
        kept for, and is never refused.
        """
        counted = self.max_tokens is not None or self.max_cost is not None
        claim = self._priced(estimate()) if counted else Usage()
        while True:
            with self._lock:
                if reserve is not None:
                    self._check(reserve)
                if reserve is None or not (counted and self._reached(sum(self._claims, Usage()), reserve)):
                    self._in_flight += 1
                    self._claims.append(claim)
                    return claim
                # The runs that share a manager may be on different event loops.
                self._waiters.append(waiter := Future[None]())
            await asyncio.wrap_future(waiter)

    def limit_reached(self, reserve: BudgetReserve, spent: Usage | None = None) -> str | None:
        """Return the name of the limit, other than time, that rules out a new call, or None.

        With `spent`, check instead whether a call in progress that has used this much may continue.
        """
        if spent is not None:
            return self._reached(self._priced(spent), reserve)
        if self.max_calls is not None and self._calls + self._in_flight + reserve.calls >= self.max_calls:
            return "max_calls"
        return self._reached(Usage(), reserve)

    def settle_claim(self, claim: Usage, spent: Usage) -> None:
        """Replace a claim with what its call really spent."""
        with self._lock:
            self._claims.remove(claim)
            try:
                spent = self._priced(spent)
            finally:
                self._record(spent.total_tokens, spent.cost)

    def set_aside(self, claim: Usage) -> Usage:
        """Swap the claim of a paused call for an empty claim, so that other calls do not wait for it."""
        with self._lock:
            self._claims.remove(claim)
            self._claims.append(empty := Usage())
        self._wake_waiters()
        return empty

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
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        with self._lock:
            waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if waiter.set_running_or_notify_cancel():
                waiter.set_result(None)

    def _check(self, reserve: BudgetReserve) -> None:
        if self.max_seconds is not None and time.monotonic() - self._started >= self.max_seconds:
            raise out_of_time()
        if limit := self.limit_reached(reserve):
            raise over_budget(
                limit, f"The budget is spent: {limit} is {getattr(self, limit):g}. Raise it, or ask for less."
            )

    def _reached(self, more: Usage, reserve: BudgetReserve) -> str | None:
        """Return the name of the limit that spending `more` as well would reach, or None."""
        if self.max_tokens is not None and self._tokens + more.total_tokens + reserve.tokens >= self.max_tokens:
            return "max_tokens"
        if self.max_cost is not None and self._cost + more.cost + reserve.cost >= self.max_cost:
            return "max_cost"
        return None


def over_budget(limit: str | None, message: str) -> BudgetExceeded:
    """Build the error for an exhausted limit. The time limit gives a `RunTimeout`."""
    error = RunTimeout(message) if limit == RunTimeout.limit else BudgetExceeded(message)
    error.limit = limit
    return error


def out_of_time() -> RunTimeout:
    return RunTimeout("The run's deadline has passed. Raise max_seconds or run_timeout.")


@asynccontextmanager
async def within(seconds: float | None) -> AsyncIterator[None]:
    """Raise `RunTimeout` if the block takes longer than `seconds`. None means no limit."""
    if seconds is not None and seconds <= 0:
        raise out_of_time()
    try:
        async with asyncio.timeout(seconds) as timeout:
            yield
    except TimeoutError:
        if timeout.expired():
            raise out_of_time() from None
        raise


async def with_timeout(call: Callable[[], Awaitable[T]], seconds: float | None) -> T:
    """Await a call that may run a user's code. Raises `CallTimeout` if it takes longer than `seconds`."""
    try:
        async with asyncio.timeout(seconds) as timeout:
            return await call()
    except asyncio.CancelledError as error:
        # A handler may leak the cancellation of a task that it started. That is a failure, not a cancelled call.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise AgentError(str(error) or type(error).__name__) from None
    except Exception as error:
        if timeout.expired() and not isinstance(error, BudgetExceeded):
            raise CallTimeout from None
        raise
