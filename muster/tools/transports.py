"""The transports to an MCP server: lines on its standard input and output, or HTTP.

The HTTP client adds a limit on bodies, and keeps secrets out of the log.

Not the SDK's transport, which reads a line of any length, and passes standard error on with whatever secrets it holds.
"""

import asyncio
import logging
import re
import shutil
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import httpx2
from anyio import BrokenResourceError, create_memory_object_stream
from anyio.streams.memory import MemoryObjectReceiveStream as Receiver
from anyio.streams.memory import MemoryObjectSendStream as Sender

from muster.models.bounded import BoundedStream
from muster.models.config import MAX_REPLY_BYTES
from muster.tools.config import ToolServerConfig
from muster.tools.process import kill, start, stop

logger = logging.getLogger("muster.tools.stdio")

M = TypeVar("M")

_LOGGED_CHARS = 2000
_LAST_WORDS_SECONDS = 1
_PAUSE_SECONDS = 0.001
"""After each line that is logged, so that a program which floods us waits, and nobody else does."""

TOO_LONG = f"it sent more than {MAX_REPLY_BYTES} bytes in one answer"

_SESSION_LOST = re.compile(rb"session.?id|session (not found|expired)|(invalid|unknown) session|not initialized", re.I)
_server: ContextVar[ToolServerConfig] = ContextVar("server")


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


class AnswerRefused(httpx2.RequestError):
    """The SDK fails that one request, and gives this as the cause."""


async def client_for(config: ToolServerConfig) -> httpx2.AsyncClient:
    """From now on, what the SDK logs in this task is without that server's secrets."""
    _server.set(config)
    headers = {name: value.get_secret_value().strip() for name, value in config.headers.items()}
    # In a thread, as it reads the CA certificates. Each call has a deadline of ours.
    http = await asyncio.to_thread(httpx2.AsyncClient, headers=headers, timeout=None, event_hooks={"response": [_vet]})
    http.headers["accept-encoding"] = "identity"
    return http


async def _vet(response: httpx2.Response) -> None:
    """The SDK limits a stream's events. Any other body it reads whole, and of a 401 it says only that it failed."""
    if response.status_code == httpx2.codes.UNAUTHORIZED:
        raise AnswerRefused("it answered HTTP 401. Check its headers")
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        raise AnswerRefused("it compressed its answer, though it was asked not to")
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        response.stream = BoundedStream(response.stream, MAX_REPLY_BYTES, partial(AnswerRefused, TOO_LONG))
        is_of_a_session = response.status_code == 400 and "mcp-session-id" in response.request.headers
        if is_of_a_session and _SESSION_LOST.search(await response.aread()):
            response.status_code = 404  # What the protocol prescribes, and servers made from its examples do not send.


def _hide_secrets(record: logging.LogRecord) -> bool:
    """Of our own connections. The SDK's tracebacks quote a server's answer, and its warnings a redirect's address."""
    if config := _server.get(None):
        record.msg, record.args, record.exc_info = config.without_secrets(record.getMessage()), (), None
    return True


for _transport in ("streamable_http", "sse"):
    logging.getLogger(f"mcp.client.{_transport}").addFilter(_hide_secrets)
