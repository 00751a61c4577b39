"""Python programs as real processes, forked by the nursery with their own arguments, environment and streams."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support import nursery

_ADDRESS = os.environ.setdefault("TEST_NURSERY", str(Path(tempfile.gettempdir(), f"nursery-{uuid.uuid4().hex[:12]}")))
_ENVIRONMENT = dict(os.environ)
"""Before any test has changed it."""

PYTHON = (sys.executable, "-SP", nursery.__file__, "run", _ADDRESS)
"""For a config, in place of `python`."""


@contextmanager
def nursery_running():
    with socket.create_server(_ADDRESS, family=socket.AF_UNIX) as listener:
        command = [sys.executable, "-P", nursery.__file__, "serve", str(listener.fileno())]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()], env=_ENVIRONMENT, stdin=subprocess.PIPE)
    with process:
        try:
            yield
        finally:
            process.kill()
            Path(_ADDRESS).unlink()


def can_fork(env=None, cwd=None, **options):
    """Python reads its own variables and the locale as it starts, so a test that sets one needs a new interpreter."""
    changed = dict(env or os.environ).items() ^ _ENVIRONMENT.items()
    is_alike = not any(name.startswith(("PYTHON", "LANG", "LC_")) for name, _ in changed)
    return is_alike and options.keys() <= set(nursery.STREAMS)


class Forked:
    """What the tests use of `asyncio.subprocess.Process`."""

    pid = returncode = stdin = stdout = stderr = None

    async def wait(self):
        return await asyncio.shield(self._ended)

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def communicate(self, text=b""):
        async def read(stream):
            return await stream.read() if stream else None

        if self.stdin:
            self.stdin.write(text)
            self.stdin.close()
        stdout, stderr, _ = await asyncio.gather(read(self.stdout), read(self.stderr), self.wait())
        return stdout, stderr

    async def _await_end(self, reader, writer):
        self.returncode = int(await reader.readline())
        writer.close()
        if self.stdin:
            self.stdin.close()
        return self.returncode


async def fork(*arguments, env=None, cwd=".", **streams):
    """Like `asyncio.create_subprocess_exec`, for `python` with these arguments: a script, or `-m`."""
    process, descriptors = Forked(), []
    with ExitStack() as handed_over:
        for name in nursery.STREAMS:
            given = streams.get(name, subprocess.DEVNULL)
            if given == subprocess.STDOUT:
                descriptors.append(descriptors[1])
            elif given in (subprocess.PIPE, subprocess.DEVNULL):
                descriptors.append(await _pipe(process, name) if given == subprocess.PIPE else _nowhere())
                handed_over.callback(os.close, descriptors[-1])
            else:
                descriptors.append(given if isinstance(given, int) else given.fileno())
        link = nursery.order(_ADDRESS, list(map(os.fsdecode, arguments)), descriptors, env or os.environ, cwd)
    reader, writer = await asyncio.open_connection(sock=link)
    process.pid = int(await reader.readline())
    process._ended = asyncio.create_task(process._await_end(reader, writer))
    return process


def _nowhere():
    return os.open(os.devnull, os.O_RDWR)


async def _pipe(process, name):
    """Gives the child's end, and `process` the other."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    reading, writing = os.pipe()
    protocol = asyncio.StreamReaderProtocol(reader)
    if name == "stdin":
        transport, _ = await loop.connect_write_pipe(lambda: protocol, os.fdopen(writing, "wb"))
        process.stdin = asyncio.StreamWriter(transport, protocol, None, loop)
        return reading
    await loop.connect_read_pipe(lambda: protocol, os.fdopen(reading, "rb"))
    setattr(process, name, reader)
    return writing
