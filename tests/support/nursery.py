"""Forks `muster` commands from a process that has already imported them, as importing is most of a command's time.

Each is a real process, with its own arguments, environment, folder and standard streams.
"""

import asyncio
import atexit
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache

_WARM = ("app.adapters.cli", "app.adapters.http", "app.adapters.mcp.server", "app.runs.workflows", "mcp", "uvloop")
_STREAMS = ("stdin", "stdout", "stderr")
OPTIONS = {*_STREAMS, "env", "cwd"}
_ENVIRONMENT = dict(os.environ)
"""Before any test has changed it."""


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


def starts_alike(environment):
    changed = dict(environment).items() ^ _ENVIRONMENT.items()
    return not any(name.startswith(("PYTHON", "LANG", "LC_")) for name, _ in changed)


async def fork(*argv, env=None, cwd=".", **streams):
    """Like `asyncio.create_subprocess_exec`, for the `muster` command."""
    process, descriptors = Forked(), []
    ours, theirs = socket.socketpair()
    with theirs, ExitStack() as handed_over:
        for name in _STREAMS:
            given = streams.get(name, subprocess.DEVNULL)
            if given == subprocess.STDOUT:
                descriptors.append(descriptors[1])
            elif given in (subprocess.PIPE, subprocess.DEVNULL):
                descriptors.append(await _pipe(process, name) if given == subprocess.PIPE else _nowhere())
                handed_over.callback(os.close, descriptors[-1])
            else:
                descriptors.append(given if isinstance(given, int) else given.fileno())
        socket.send_fds(_nursery(), [b"."], [theirs.fileno(), *descriptors])
    reader, writer = await asyncio.open_connection(sock=ours)
    order = {"argv": list(map(os.fsdecode, argv)), "env": dict(env or os.environ), "cwd": os.path.realpath(cwd)}
    writer.write(json.dumps(order).encode() + b"\n")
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


@cache
def _nursery():
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        nursery = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=_ENVIRONMENT, stdin=subprocess.DEVNULL)
    atexit.register(nursery.wait)
    atexit.register(ours.close)
    return ours


def _serve(orders):
    """Returns only in a process that is to be a command."""
    for module in _WARM:
        importlib.import_module(module)
    gc.freeze()
    while descriptors := socket.recv_fds(orders, 1, 4)[1]:
        if not os.fork():
            orders.close()
            return _watch_over_a_child(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def _watch_over_a_child(link, *streams):
    """Tells the test the child's id, and later its exit code."""
    with os.fdopen(link, "rb", closefd=False) as reader:
        order = json.loads(reader.readline())
    if child := os.fork():
        for descriptor in streams:
            os.close(descriptor)
        with suppress(BrokenPipeError):
            os.write(link, b"%d\n" % child)
            os.write(link, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os._exit(0)
    _become(streams, **order)
    for descriptor in (link, *streams):
        os.close(descriptor)


def _become(streams, argv, env, cwd):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = argv
    for number, (name, descriptor) in enumerate(zip(_STREAMS, streams, strict=True)):
        os.dup2(descriptor, number)
        options = {"buffering": 1, "errors": "backslashreplace"} if name == "stderr" else {}
        setattr(sys, name, os.fdopen(number, "w" if number else "r", encoding="utf-8", closefd=False, **options))
    # Tests that run in the background have these ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
    sys.exit(importlib.import_module("app.adapters.cli").main())
