"""The tests' clock. It runs like the real one, and a test can move it on instead of waiting.

Importing this replaces `time.time` and `time.monotonic`, which asyncio's timers follow too. pytest loads it first, as a
plugin, so that libraries which keep one of those functions get ours. `datetime.now` and uvloop's timers stay real.
"""

import asyncio
import math
import os
import time
from unittest import mock

LIMIT = 20
"""Seconds, for a time limit that a test means to pass. It is too long for a slow machine to use up by itself."""
PATIENCE = 120
"""Seconds that a test waits for something to happen, including those by which it moves the clock meanwhile."""

_VARIABLE = "TEST_CLOCK_AHEAD"
_real_time, _real_monotonic = time.time, time.monotonic
_ahead = 0.0
"""How far the time of day is ahead of the real one."""
_skipped = 0.0
"""The same for the monotonic clock, which never goes back, not even between tests."""

time.time = lambda: _real_time() + _ahead
time.monotonic = lambda: _real_monotonic() + _skipped


def advance(seconds):
    """Moves time on for this process, and for the servers and commands that the test starts from now on."""
    global _ahead, _skipped
    _ahead += seconds
    _skipped += seconds
    os.environ[_VARIABLE] = str(_ahead)


async def fly(seconds=math.inf):
    """Moves time on by one second after another, and lets other tasks run in between. By default it never returns."""
    from muster.concurrency import run_blocking  # Not before the clock is in place.

    while (seconds := seconds - 1) >= 0:
        await asyncio.sleep(0.002)
        advance(1)
        run_blocking(lambda: asyncio.sleep(0))  # The loop behind blocking calls would sleep through its timers.


async def hurried(work):
    """Awaits `work`, which has a time limit to pass. Meanwhile the clock gains a second at every 25 ms.

    It gains 50 seconds at most, which leaves most of `PATIENCE` for a slow machine. It waits for the database,
    or a query that takes a moment would pass a limit of its own.
    """
    from app.store.transactions import BatchingThreadPool

    submit, queries = BatchingThreadPool.submit, []

    def submit_and_note(*arguments):
        queries.append(query := submit(*arguments))
        return query

    with mock.patch.object(BatchingThreadPool, "submit", submit_and_note):
        task = asyncio.ensure_future(work)
        for _ in range(50):
            await asyncio.wait([task], timeout=0.025)
            if queries:
                await asyncio.wait(queries)
            if task.done():
                break
            advance(1)
    return await task


def follow_environment():
    """Sets the time of day: the test's in a process that it has started, and the real one before a test."""
    global _ahead
    _ahead = float(os.environ.get(_VARIABLE, 0))


def pytest_runtest_setup():
    follow_environment()
