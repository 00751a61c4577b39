"""Holds a process to a cap on memory and time, so that a limit which does not hold fails a test and not the machine."""

import asyncio
import math
import resource
from contextlib import asynccontextmanager, suppress

import psutil
import pytest


@asynccontextmanager
async def capped(pid, megabytes=384, seconds=60):
    """Meanwhile the process may take that much more memory and processor time, and the block that long.

    Past the first it gets a `MemoryError`, and past the second it is killed. Each new thread's stack counts as 8 MB.
    """
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux, to cap another process")
    process = psutil.Process(pid)
    caps = {
        resource.RLIMIT_DATA: process.memory_info().data + megabytes * 2**20,
        resource.RLIMIT_CPU: math.ceil(sum(process.cpu_times()[:2]) + seconds),
    }
    before = {kind: resource.prlimit(pid, kind) for kind in caps}
    for kind, cap in caps.items():
        resource.prlimit(pid, kind, (cap, before[kind][1]))
    try:
        async with asyncio.timeout(seconds):
            yield
    finally:
        with suppress(ProcessLookupError):
            for kind, limits in before.items():
                resource.prlimit(pid, kind, limits)
