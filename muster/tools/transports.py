"""The transports to an MCP server: lines on its standard input and output, or HTTP.

The SDK's stdio transport is not used, as it reads lines of any length, and passes on standard error with whatever
secrets it holds. The HTTP client limits the size of bodies, and keeps secrets out of the log.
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
_STDERR_DRAIN_SECONDS = 1
_LOG_PAUSE_SECONDS = 0.001
"""The pause after each logged line, so that a program which floods the log slows down only itself."""

TOO_LONG = f"it sent more than {MAX_REPLY_BYTES} bytes in one answer"

_SESSION_LOST = re.compile(rb"session.?id|session (not found|expired)|(invalid|unknown) session|not initialized", re.I)
_current_server: ContextVar[ToolServerConfig] = ContextVar("server")


@dataclass
class Stdio(Generic[M]):
    """Runs a tool server's program, and exchanges one message a line with it."""

    config: ToolServerConfig
    decode: Callable[[bytes], M | None]
    """Parses a line, and returns None if it is not a message."""
    encode: Callable[[M], bytes]
    flooded: bool = False
    """Whether the program was killed for a line that was too long."""

    @asynccontextmanager
    async def running(self, inherited: Mapping[str, str]) -> AsyncIterator[tuple[Receiver[M], Sender[M]]]:
        """Start the program, and yield the streams to receive from and send to.

        It gets the variables in `inherited`.
        """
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
                    await asyncio.wait([logging_errors], timeout=_STDERR_DRAIN_SECONDS)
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
        await asyncio.sleep(_LOG_PAUSE_SECONDS)


class AnswerRefused(httpx2.RequestError):
    """Muster refused an HTTP response. The SDK fails only that request, with this as the cause."""


async def client_for(config: ToolServerConfig) -> httpx2.AsyncClient:
    """Return an HTTP client for a server, and mask the server's secrets in all that the SDK logs in this task."""
    _current_server.set(config)
    headers = {name: value.get_secret_value().strip() for name, value in config.headers.items()}
    # In a thread, as it reads the CA certificates. Each call has a deadline of ours.
    http = await asyncio.to_thread(
        httpx2.AsyncClient, headers=headers, timeout=None, event_hooks={"response": [_check_response]}
    )
    http.headers["accept-encoding"] = "identity"
    return http


async def _check_response(response: httpx2.Response) -> None:
    """Check a response, and limit its size. The SDK limits only a stream's events, and does not explain a 401."""
    if response.status_code == httpx2.codes.UNAUTHORIZED:
        raise AnswerRefused("it answered HTTP 401. Check its headers")
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        raise AnswerRefused("it compressed its answer, though it was asked not to")
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        response.stream = BoundedStream(response.stream, MAX_REPLY_BYTES, partial(AnswerRefused, TOO_LONG))
        is_of_a_session = response.status_code == 400 and "mcp-session-id" in response.request.headers
        if is_of_a_session and _SESSION_LOST.search(await response.aread()):
            response.status_code = 404  # The protocol prescribes 404, but servers built from its examples send 400.


def _hide_secrets(record: logging.LogRecord) -> bool:
    """Mask secrets in the SDK's logs about Muster's connections.

    Its tracebacks quote a server's answer, and its warnings quote a redirect's address.
    """
    if config := _current_server.get(None):
        record.msg, record.args, record.exc_info = config.without_secrets(record.getMessage()), (), None
    return True


for _transport in ("streamable_http", "sse"):
    logging.getLogger(f"mcp.client.{_transport}").addFilter(_hide_secrets)
