"""Work that a process repeats in the background."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from app.errors import public_error


@asynccontextmanager
async def every(seconds: float, work: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Meanwhile, `work` is done at once and then after each pause. One that fails is tried again."""

    async def repeat() -> None:
        while True:
            try:
                await work()
            except Exception as error:
                public_error(error)  # That logs it, unless the database has.
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
