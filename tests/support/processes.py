"""Muster's commands as real processes."""

import asyncio
import os
import re
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import nursery

ROOT = Path(__file__).parents[2]
MUSTER = str(Path(sys.executable).with_name("muster"))
WITH_SIGNALS = """
import signal
from app.adapters.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
main()
"""
"""`muster`, with the signals that it would inherit as ignored from tests that run in the background."""


@dataclass
class Done:
    code: int
    stdout: str
    stderr: str


async def run(*command, stdin="", timeout=120, **options):
    pipe = asyncio.subprocess.PIPE
    process = await _launch(*command, stdin=pipe, stdout=pipe, stderr=pipe, **options)
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(stdin.encode()), timeout)
    finally:
        await _end(process)
    return Done(process.returncode, stdout.decode(), stderr.decode())


@asynccontextmanager
async def started(*command, **options):
    process = await _launch(*command, **options)
    try:
        async with asyncio.timeout(120):
            yield process
    finally:
        await _end(process)


async def run_muster(*arguments, **options):
    return await run(MUSTER, *arguments, **options)


@dataclass
class ServerProcess:
    process: asyncio.subprocess.Process
    url: str = ""
    lines: list = field(default_factory=list)

    @property
    def log(self):
        return "".join(self.lines)


@asynccontextmanager
async def serving(*command, **options):
    """Starts a server on a free port, and gives it once it listens."""
    output = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    port = () if "--port" in command else ("--port", "0")
    server = ServerProcess(await _launch(*command, *port, **output, **options))
    started = asyncio.Event()

    async def read_log():
        async for line in server.process.stdout:
            server.lines.append(line.decode())
            if address := re.search(r"running on (http://\S+)", server.lines[-1]):
                server.url = address[1]
                started.set()
        started.set()

    reading = asyncio.create_task(read_log())
    try:
        await asyncio.wait_for(started.wait(), 60)
        assert server.url, server.log
        yield server
    finally:
        await _end(server.process)
        await reading


async def _launch(*command, **options):
    """Python reads its own variables and the locale as it starts, so a test that sets one gets a new interpreter."""
    environment = options.get("env") or os.environ
    is_usual = nursery.starts_alike(environment) and options.keys() <= nursery.OPTIONS
    launch = nursery.fork if command[0] == MUSTER and is_usual else asyncio.create_subprocess_exec
    return await launch(*command, **options)


async def _end(process):
    if process.returncode is None:
        process.kill()
    await process.wait()
