"""Lets a command clean up when a signal stops it. The program of a `cli` agent would otherwise outlive it."""

import signal
import sys
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_until_stopped(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` like `asyncio.run`, but also cancel it on SIGTERM or SIGHUP, and then exit with 128 + the signal."""
    import asyncio  # Imported late to keep `muster --help` quick.

    received: list[int] = []

    async def watched() -> T:
        task = asyncio.ensure_future(work)

        def stop(number: int) -> None:
            received.append(number)
            task.cancel()

        if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                # A signal that is ignored, as under nohup, stays so.
                if signal.getsignal(number) is not signal.SIG_IGN:
                    asyncio.get_running_loop().add_signal_handler(number, stop, number)
        return await task

    try:
        return asyncio.run(watched())
    except asyncio.CancelledError:
        if received:
            sys.exit(128 + received[0])
        raise
