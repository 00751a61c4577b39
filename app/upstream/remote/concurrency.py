"""Calls made side by side, and pauses between tries."""

import asyncio
from collections.abc import Awaitable, Iterable, Iterator
from typing import TypeVar, cast



async def gather_or_cancel(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Unlike a bare `gather`, this leaves no call running behind the first failure."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast(list[T], results)


def retry_delays(seconds: float = 0.01, longest: float = 0.5) -> Iterator[float]:
    while True:
        yield seconds
        seconds = min(seconds * 2, longest)
