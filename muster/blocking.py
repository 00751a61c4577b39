"""Between blocking code and the async core, in both directions."""

import asyncio
import atexit
import functools
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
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
