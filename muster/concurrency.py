"""Calls between blocking code and the async core, in both directions, and a timeout that is cheap to put off."""

import asyncio
import atexit
import functools
import inspect
import math
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread
from anyio.from_thread import BlockingPortal, start_blocking_portal

from muster.exceptions import AgentError

T = TypeVar("T")

_THREAD_NAME = "muster-blocking"
_starting: dict[int, threading.Lock] = {}
"""By process, like the portals: a forked child has its parent's objects, and none of its threads."""
_given_up: ContextVar[Future[None]] = ContextVar("given_up")
"""In a thread of `call_either`: done once nobody waits for that thread any more."""


def run_blocking(function: Callable[[], Awaitable[T]]) -> T:
    """Wait for `function` from any thread, also one that is running an event loop. Ctrl-C cancels it."""
    if threading.current_thread().name == _THREAD_NAME:
        # From an async handler: the shared loop cannot wait for itself.
        with start_blocking_portal(name=_THREAD_NAME) as portal:
            return portal.call(function)
    with _starting.setdefault(os.getpid(), threading.Lock()):
        portal = _portal(os.getpid())
    future = portal.start_task_soon(function)
    if given_up := _given_up.get(None):
        given_up.add_done_callback(lambda _: future.cancel())
    try:
        return future.result()
    finally:
        future.cancel()


async def call_either(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function: an async one on this loop, and a plain one in a thread."""
    call = functools.partial(function, *args, **kwargs)
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    try:
        value = call() if is_async else await _in_thread(call)
        return await value if inspect.isawaitable(value) else value
    except SystemExit as ending:  # As argparse raises. It would end the event loop.
        raise AgentError(f"The function tried to exit, with {ending.code!r}.") from None


async def _in_thread(call: Callable[[], Any]) -> Any:
    """A thread cannot be stopped, so cancelling leaves it behind, and ends only its own calls into the core."""
    given_up: Future[None] = Future()
    outer = _given_up.set(given_up)
    try:
        # With a limiter of its own, it holds up no other call.
        return await to_thread.run_sync(call, abandon_on_cancel=True, limiter=CapacityLimiter(1))
    except asyncio.CancelledError:
        given_up.set_result(None)
        raise
    finally:
        _given_up.reset(outer)


@functools.cache
def _portal(pid: int) -> BlockingPortal:
    """Pooled connections belong to the loop that opened them, so all blocking calls share one long-lived loop.

    Not `start_blocking_portal`, whose clean-up would hang a forked child as it exits.
    """
    started: Future[BlockingPortal] = Future()

    async def serve() -> None:
        async with BlockingPortal() as portal:
            started.set_result(portal)
            await portal.sleep_until_stopped()

    def stop() -> None:
        if os.getpid() == pid:
            portal.call(portal.stop, True)
            thread.join()

    thread = threading.Thread(target=lambda: asyncio.run(serve()), name=_THREAD_NAME, daemon=True)
    thread.start()
    portal = started.result()
    atexit.register(stop)
    return portal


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
