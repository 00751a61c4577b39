"""Runs the async core for callers that block."""

import atexit
import functools
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

T = TypeVar("T")

_starting = threading.Lock()


def run_blocking(function: Callable[[], Awaitable[T]]) -> T:
    """Wait for `function` from any thread, also one that is running an event loop."""
    with _starting:
        portal = _portal()
    return portal.call(function)


@functools.cache
def _portal() -> BlockingPortal:
    # Pooled connections belong to the loop that opened them, so all blocking calls share one long-lived loop.
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(start_blocking_portal())
