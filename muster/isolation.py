"""Runs one of Muster's scripts in its own process, for work that hostile input could make endless."""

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
    """A script, of which at most `at_once` copies run. It must not import Muster, which would take a second."""

    def __init__(self, path: Path, at_once: int) -> None:
        self._command = (sys.executable, "-P", "-X", "utf8", str(path))
        # asyncio's subprocesses are not used: uvloop forks for those, which blocks the event loop.
        self._threads = ThreadPoolExecutor(at_once, f"muster-{path.stem}")

    async def run(self, *arguments: object, seconds: float, **streams: Any) -> subprocess.CompletedProcess[bytes]:
        """Run the script, passing `streams` to `subprocess.run`. After `seconds`, kill it and raise `TimeoutError`."""
        environment = {name: os.environ[name] for name in _ENVIRONMENT if name in os.environ}
        command = [*self._command, *map(str, arguments)]
        streams |= {"env": environment, "timeout": seconds, "stderr": subprocess.PIPE}
        try:
            return await asyncio.wrap_future(self._threads.submit(lambda: subprocess.run(command, **streams)))
        except subprocess.TimeoutExpired:
            raise TimeoutError from None
