"""Messages as lines on a tool server's standard input and output.

Not the SDK's transport, which reads a line of any length, and passes standard error on with whatever secrets it holds.
"""

import asyncio
import logging
import shutil
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from anyio import BrokenResourceError, create_memory_object_stream
from anyio.streams.memory import MemoryObjectReceiveStream as Receiver
from anyio.streams.memory import MemoryObjectSendStream as Sender

from muster.tools.config import ToolServerConfig
from muster.tools.process import kill, start, stop

logger = logging.getLogger(__name__)

M = TypeVar("M")

_LOGGED_CHARS = 2000
_LAST_WORDS_SECONDS = 1
_PAUSE_SECONDS = 0.001
"""After each line that is logged, so that a program which floods us waits, and nobody else does."""


@dataclass
class Stdio(Generic[M]):
    config: ToolServerConfig
    decode: Callable[[bytes], M | None]
    """None for a line that is no message."""
    encode: Callable[[M], bytes]
    flooded: bool = False
    """Whether the program was killed for a line that was too long."""

    @asynccontextmanager
    async def running(self, inherited: Mapping[str, str]) -> AsyncIterator[tuple[Receiver[M], Sender[M]]]:
        """`inherited` is what the program gets of our environment."""
        config, command = self.config, str(self.config.command)
        env = {**inherited, **{name: value.get_secret_value() for name, value in config.env.items()}}
        if sys.platform == "win32":  # Where `npx` is `npx.cmd`.
            command = await asyncio.to_thread(shutil.which, command) or command
        process = await start(command, *config.args, cwd=config.cwd, env=env)
        to_us, received = create_memory_object_stream[M]()
        sent, from_us = create_memory_object_stream[M]()
        logging_errors = asyncio.create_task(self._log_errors(process))
        tasks = [logging_errors, *map(asyncio.create_task, (self._read(process, to_us), self._write(process, from_us)))]
        with to_us, received, sent, from_us:
            try:
                yield received, sent
            finally:
                try:
                    await stop(process)
                    await asyncio.wait([logging_errors], timeout=_LAST_WORDS_SECONDS)
                finally:
                    for task in tasks:
                        task.cancel()

    async def _read(self, process: asyncio.subprocess.Process, to_us: Sender[M]) -> None:
        assert process.stdout
        with to_us, suppress(BrokenResourceError):
            try:
                async for line in process.stdout:
                    message = self.decode(line)
                    await (self._log(line) if message is None else to_us.send(message))
            except ValueError:
                self.flooded = True
                await kill(process)

    async def _write(self, process: asyncio.subprocess.Process, from_us: Receiver[M]) -> None:
        assert process.stdin
        # For a closed pipe uvloop raises a RuntimeError.
        with from_us, suppress(ConnectionError, RuntimeError):
            async for message in from_us:
                process.stdin.write(self.encode(message) + b"\n")
                await process.stdin.drain()

    async def _log_errors(self, process: asyncio.subprocess.Process) -> None:
        assert process.stderr
        while not process.stderr.at_eof():
            with suppress(ValueError):  # A line that is too long is dropped.
                await self._log(await process.stderr.readline())

    async def _log(self, line: bytes) -> None:
        if text := self.config.without_secrets(line.decode(errors="replace")).strip():
            logger.warning("The tool server %s wrote: %r", self.config.name, text[:_LOGGED_CHARS])
        await asyncio.sleep(_PAUSE_SECONDS)
