"""Between blocking code and the async core, in both directions."""

import atexit
import functools
import inspect
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread
from anyio.from_thread import BlockingPortal, start_blocking_portal

T = TypeVar("T")

_starting = threading.Lock()


def run_blocking(function: Callable[[], Awaitable[T]]) -> T:
    """Wait for `function` from any thread, also one that is running an event loop. Ctrl-C cancels it."""
    with _starting:
        portal = _portal()
    future = portal.start_task_soon(function)
    try:
        return future.result()
    finally:
        future.cancel()


async def call_either(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function: an async one on this loop, and a plain one in a thread.

    A thread cannot be stopped, so cancelling leaves it behind. With a limiter of its own, it holds up no other call.
    """
    call = functools.partial(function, *args, **kwargs)
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        return await call()
    value = await to_thread.run_sync(call, abandon_on_cancel=True, limiter=CapacityLimiter(1))
    return await value if inspect.isawaitable(value) else value


@functools.cache
def _portal() -> BlockingPortal:
    # Pooled connections belong to the loop that opened them, so all blocking calls share one long-lived loop.
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(start_blocking_portal())
