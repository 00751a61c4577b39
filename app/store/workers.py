"""Threads that take work off the event loop, as much at a time as has queued up."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, Full, SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

W = TypeVar("W")

_MOST_WAITING = 100_000


class Failure(NamedTuple):
    """Stands in the place of a result."""

    error: Exception


class Workers(Generic[W]):
    """Waking a thread and being woken by it cost more than most queries do, and a batch pays for that once."""

    def __init__(
        self, name: str, threads: int, batch: int, do: Callable[[Sequence[W]], Sequence[Any]], *, heeds_cancel: bool
    ) -> None:
        """`do` gives a result or a `Failure` for each piece."""
        self._batch = batch
        self._do = do
        self._heeds_cancel = heeds_cancel
        self._queue: SimpleQueue[tuple[W, asyncio.Future[Any]] | None] = SimpleQueue()
        self._closed = False
        self._threads = [threading.Thread(target=self._serve, name=name, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def submit(self, work: W) -> asyncio.Future[Any]:
        """Raises `Full` while too much is waiting."""
        if self._queue.qsize() >= _MOST_WAITING:
            raise Full
        if self._closed:
            raise RuntimeError("The database is closed.")
        self._queue.put((work, future := asyncio.get_running_loop().create_future()))
        return future

    def close(self) -> None:
        """Blocks until what has been submitted is done."""
        self._closed = True
        self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while self._serve_batch():
            pass

    def _serve_batch(self) -> bool:
        taken = [self._queue.get()]
        with suppress(Empty):
            while taken[-1] and len(taken) < self._batch:
                taken.append(self._queue.get_nowait())
        if jobs := [job for job in taken if job and not (self._heeds_cancel and job[1].cancelled())]:
            works, futures = zip(*jobs, strict=True)
            results = self._do(works)
            with suppress(RuntimeError):  # The loop has closed, and nobody waits.
                futures[0].get_loop().call_soon_threadsafe(_settle, futures, results)
        if taken[-1] is None:
            self._queue.put(None)  # For the next thread.
        return taken[-1] is not None


def _settle(futures: Sequence[asyncio.Future[Any]], results: Sequence[Any]) -> None:
    for future, result in zip(futures, results, strict=True):
        if future.cancelled():
            continue
        if isinstance(result, Failure):
            # A future refuses to hold a StopIteration.
            future.set_exception(
                RuntimeError(repr(result.error)) if type(result.error) is StopIteration else result.error
            )
        else:
            future.set_result(result)
