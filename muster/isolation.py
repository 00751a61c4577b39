"""Runs a script of ours in a process of its own, for work that its input could make endless."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

_ENVIRONMENT = ("PYTHONPATH", "PYTHONHOME", "HOME", "SYSTEMROOT", "LD_LIBRARY_PATH")
"""What Python needs to start. The script gets no other variable, and so none of our keys."""


class Script:
    """A file that imports nothing of Muster's, which would take a second. At most `at_once` copies of it run."""

    def __init__(self, path: Path, at_once: int) -> None:
        self._command = (sys.executable, "-P", "-X", "utf8", str(path))
        # Not asyncio's subprocesses: uvloop forks for those, and the loop stands still while it does.
        self._threads = ThreadPoolExecutor(at_once, f"muster-{path.stem}")

    async def run(self, *arguments: object, seconds: float, **streams: Any) -> subprocess.CompletedProcess[bytes]:
        """`streams` are those of `subprocess.run`. After `seconds` it is killed, and `TimeoutError` is raised."""
        environment = {name: os.environ[name] for name in _ENVIRONMENT if name in os.environ}
        command = [*self._command, *map(str, arguments)]
        streams |= {"env": environment, "timeout": seconds, "stderr": subprocess.PIPE}
        try:
            return await asyncio.wrap_future(self._threads.submit(lambda: subprocess.run(command, **streams)))
        except subprocess.TimeoutExpired:
            raise TimeoutError from None
