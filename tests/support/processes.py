"""Muster's commands as real processes."""

import asyncio
import os
import pty
import re
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import forked

ROOT = Path(__file__).parents[2]
MUSTER = str(Path(sys.executable).with_name("muster"))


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


async def on_a_terminal(*arguments):
    """Runs a command that must succeed, and gives all that it wrote to its terminal."""
    ours, theirs = pty.openpty()
    environment, screen = os.environ | {"TERM": "xterm", "COLUMNS": "200"}, b""
    async with started(MUSTER, *arguments, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with suppress(OSError):
            while more := await asyncio.to_thread(os.read, ours, 4096):
                screen += more
        assert await process.wait() == 0
    os.close(ours)
    return screen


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


async def _launch(program, *arguments, **options):
    """`python -c` and `python -X` always get a new interpreter, which has imported nothing."""
    if forked.can_fork(**options):
        if program == MUSTER:
            return await forked.fork(program, *arguments, **options)
        if program == sys.executable and (arguments[0] == "-m" or Path(arguments[0]).is_relative_to(ROOT)):
            return await forked.fork(*arguments, **options)
    return await asyncio.create_subprocess_exec(program, *arguments, **options)


async def _end(process):
    if process.returncode is None:
        process.kill()
    await process.wait()
