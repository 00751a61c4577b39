"""The two clocks over a call: its own timeout, which fails it, and the run's deadline, which stops the run."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from muster.agents.backend import error_text
from muster.exceptions import BudgetExceeded, RunTimeout

TIMEOUT = "timeout"


async def outcome_of(call: Callable[[], Awaitable[Any]], seconds: float | None) -> Any:
    """What `call` returns, or `{"error": ...}` where it raises or takes too long. `BudgetExceeded` passes through."""
    try:
        async with asyncio.timeout(seconds) as timeout:
            return await call()
    except BudgetExceeded:
        raise
    except (Exception, asyncio.CancelledError) as error:
        # A handler may raise the cancellation of a task of its own, which is no cancellation of ours.
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        return {"error": TIMEOUT if timeout.expired() else error_text(error)}


@asynccontextmanager
async def within(seconds: float | None) -> AsyncIterator[None]:
    """Raises `RunTimeout` once the seconds that a run has left are over."""
    if seconds is not None and seconds <= 0:
        raise out_of_time()
    try:
        async with asyncio.timeout(seconds) as timeout:
            yield
    except TimeoutError:
        if timeout.expired():
            raise out_of_time() from None
        raise


def out_of_time() -> RunTimeout:
    return RunTimeout("The run's deadline has passed. Raise max_seconds or run_timeout.")
