"""Threads that take work off the event loop, as much at a time as has queued up."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import islice
from queue import Full
from typing import Any, Generic, NamedTuple, TypeVar

W = TypeVar("W")

_MOST_WAITING = 100_000
_LOOKED_AT = 500
"""Of the pieces that wait, in the search for one whose keys are free."""


class FailedWork(NamedTuple):
    """Stands in the place of a result."""

    error: Exception


class _Piece(NamedTuple):
    work: Any
    keys: Collection[str] | None
    future: asyncio.Future[Any]


class BatchingThreadPool(Generic[W]):
    """Pieces of work that share a key are done in the order submitted. One without keys shares a key with all.

    Waking a thread and being woken by it cost more than most queries do, and a batch pays for that once.
    """

    def __init__(
        self, name: str, batch: int, do: Callable[[Sequence[W]], Sequence[Any]], *, heeds_cancel: bool
    ) -> None:
        """`do` gives a result or a `FailedWork` for each piece. Nothing is done before `add_threads`."""
        self._name = name
        self._batch = batch
        self._do = do
        self._heeds_cancel = heeds_cancel
        self._changed = threading.Condition(threading.Lock())
        self._waiting: deque[_Piece] = deque()
        self._under_way: dict[int, list[_Piece]] = {}
        self._closed = False
        self._threads: list[threading.Thread] = []

    def add_threads(self, count: int) -> None:
        for _ in range(count):
            self._threads.append(thread := threading.Thread(target=self._serve, name=self._name, daemon=True))
            thread.start()

    def submit(self, work: W, keys: Collection[str] | None) -> asyncio.Future[Any]:
        """Raises `Full` while too much is waiting."""
        if len(self._waiting) >= _MOST_WAITING:
            raise Full
        if self._closed:
            raise RuntimeError("The database is closed.")
        future = asyncio.get_running_loop().create_future()
        with self._changed:
            self._waiting.append(_Piece(work, keys, future))
            if len(self._waiting) == 1 or self._under_way:  # Otherwise a thread has been woken, and wakes the next.
                self._changed.notify()
        return future

    def close(self) -> None:
        """Blocks until what has been submitted is done."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while self._serve_batch():
            pass

    def _serve_batch(self) -> bool:
        """A function of its own, so that an idle thread holds on to no work and no result."""
        with self._changed:
            while not (taken := self._take()):
                if self._closed and not self._waiting:
                    self._changed.notify_all()
                    return False
                self._changed.wait()
            self._under_way[threading.get_ident()] = taken
            if self._waiting:
                self._changed.notify()
        if pieces := [piece for piece in taken if not (self._heeds_cancel and piece.future.cancelled())]:
            works, _, futures = zip(*pieces, strict=True)
            results = self._do(works)
            with suppress(RuntimeError):  # The loop has closed, and nobody waits.
                futures[0].get_loop().call_soon_threadsafe(_settle, futures, results)
        with self._changed:
            del self._under_way[threading.get_ident()]
        return True

    def _take(self) -> list[_Piece]:
        """Remove the first pieces that share no key with one that is under way, or with an earlier one that waits."""
        if not self._under_way:
            return [self._waiting.popleft() for _ in range(min(self._batch, len(self._waiting)))]
        held: set[str] = set()
        for piece in (piece for batch in self._under_way.values() for piece in batch):
            if piece.keys is None:
                return []
            held.update(piece.keys)
        places: list[int] = []
        for place, piece in enumerate(islice(self._waiting, _LOOKED_AT)):
            if piece.keys is None or len(places) == self._batch:
                break
            if held.isdisjoint(piece.keys):
                places.append(place)
            else:
                held.update(piece.keys)
        taken = [self._waiting[place] for place in places]
        for place in reversed(places):
            del self._waiting[place]
        return taken


def _settle(futures: Sequence[asyncio.Future[Any]], results: Sequence[Any]) -> None:
    for future, result in zip(futures, results, strict=True):
        if future.cancelled():
            continue
        if isinstance(result, FailedWork):
            # A future refuses to hold a StopIteration.
            future.set_exception(
                RuntimeError(repr(result.error)) if type(result.error) is StopIteration else result.error
            )
        else:
            future.set_result(result)
