"""Runs the app on uvicorn, and accepts, bounds and closes connections where uvicorn's own handling falls short."""

import asyncio
import gc
import math
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

import uvicorn
from fastapi import FastAPI
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.adapters.http.application import create_app
from app.adapters.http.errors import error_response
from app.adapters.http.lifespan import CLOSING_SECONDS, STOP_SIGNALS
from app.adapters.logs import log_as_server, log_to_stderr
from app.adapters.workers.protocol import BEAT_SECONDS, READY, Worker
from app.agents.factory import Overrides, open_history
from app.errors import BadRequest
from app.monitoring.span_export import export_spans
from app.services import open_store
from app.settings import Settings
from app.store.encryption import SecretCipher
from muster.security import is_loopback

_ACCEPTS_AT_ONCE = 64
_MAX_HEAD_BYTES = 64 * 1024
"""The largest size of a request's URL and headers together."""
_MAX_PIPELINED = 32
"""Requests that may wait on one connection behind the one that is being answered."""

_OPEN_FILES = 65_536
_ALLOCATIONS_PER_COLLECTION = 50_000
"""At the default of 700, a burst of requests spends a tenth of its time walking objects that are still in use."""
_IDLE_SECONDS = 75
"""Longer than clients and proxies keep an idle connection. With uvicorn's 5 s, it may close just as a request is
sent."""


class HttpServer(uvicorn.Server):
    """A uvicorn server that accepts connections faster under load, and closes the app even on a forced exit."""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Start, and duplicate each listener so that many connections are accepted at once.

        uvloop accepts one connection per listener in each loop iteration, and a busy loop makes only ten a second.
        """
        await super().startup(sockets)
        if sys.platform != "win32":
            protocol = partial(HttpProtocol, self.config, self.server_state, self.lifespan.state)
            listen = partial(asyncio.get_running_loop().create_server, protocol, backlog=self.config.backlog)
            listeners = [listener for server in self.servers for listener in server.sockets]
            self.servers += [await listen(sock=listener.dup()) for listener in listeners * (_ACCEPTS_AT_ONCE - 1)]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Shut down, and close the app even on a forced exit, where uvicorn would leave it to end in a stack trace."""
        await super().shutdown(sockets)
        if self.force_exit and not self.lifespan.shutdown_event.is_set():
            for request in self.server_state.tasks:
                request.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.lifespan.shutdown(), CLOSING_SECONDS)


class WorkerServer(HttpServer):
    """A server that receives its connections from the supervisor, and stops when the supervisor is gone."""

    def __init__(self, config: uvicorn.Config, channel: socket.socket) -> None:
        super().__init__(config)
        self._channel = channel
        self._adopting = set[asyncio.Task[None]]()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._channel.setblocking(False)
        asyncio.get_running_loop().add_reader(self._channel.fileno(), self._receive)
        self._beat()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._next_beat.cancel()
        asyncio.get_running_loop().remove_reader(self._channel.fileno())
        self._channel.close()  # The supervisor now skips this worker.
        await asyncio.gather(*self._adopting)
        await super().shutdown(sockets)

    def _beat(self) -> None:
        with suppress(ConnectionError, BlockingIOError):  # `_receive` notices a closed channel too.
            self._channel.send(READY)
        self._next_beat = asyncio.get_running_loop().call_later(BEAT_SECONDS, self._beat)

    def _receive(self) -> None:
        for _ in range(_ACCEPTS_AT_ONCE):
            try:
                message, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
            except BlockingIOError:
                return
            except ConnectionError:
                message = b""
            if not message:
                asyncio.get_running_loop().remove_reader(self._channel.fileno())
                signal.raise_signal(signal.SIGTERM)
                return
            for descriptor in descriptors:  # The list is empty if this process is at its limit of open files.
                connection = socket.socket(fileno=descriptor)
                connection.set_inheritable(False)
                self._adopting.add(task := asyncio.create_task(self._adopt(connection)))
                task.add_done_callback(self._adopting.discard)

    async def _adopt(self, connection: socket.socket) -> None:
        protocol = partial(HttpProtocol, self.config, self.server_state, self.lifespan.state)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            await asyncio.get_running_loop().connect_accepted_socket(protocol, connection)
        except OSError:  # The client has already disconnected.
            connection.close()


class HeadTooLarge(BadRequest):
    phrase = "request head too large"

    def __init__(self) -> None:
        super().__init__(f"A request's address and headers have at most {_MAX_HEAD_BYTES} bytes together. Send less.")


class HttpProtocol(HttpToolsProtocol):
    """uvicorn's HTTP protocol, with limits on header size, pipelining and stalled clients, and our error format."""

    _buffered = 0
    """Bytes read since the parser last delivered headers or body data. It buffers them without a limit."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._schedule_stall_check(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stall_check.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._buffered += len(data)
        try:
            self._parse(data)
        except HttpParserError as error:
            # The parser wraps an error that one of our callbacks raised.
            self._refuse(error.__context__ if isinstance(error.__context__, BadRequest) else _not_http(error))
        else:
            if self._buffered > _MAX_HEAD_BYTES:
                self._refuse(HeadTooLarge())

    def on_headers_complete(self) -> None:
        self._buffered = 0
        if len(self.url) + sum(len(name) + len(value) for name, value in self.headers) > _MAX_HEAD_BYTES:
            raise HeadTooLarge
        if len(self.pipeline) >= _MAX_PIPELINED:
            raise BadRequest(f"At most {_MAX_PIPELINED} requests may wait on one connection. Read the answers first.")
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered = 0
        super().on_body(body)

    def _should_upgrade(self) -> bool:
        """Return whether the request offers an upgrade. uvicorn then skips it, and `_parse` reads it again."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def _parse(self, data: bytes) -> None:
        """Feed the parser, and parse a request that offers an upgrade again without its `Upgrade` header.

        Java's client and `curl --http2` make such offers, and the parser would skip their bodies.
        """
        while True:
            try:
                return self.parser.feed_data(data)
            except HttpParserUpgrade as upgrade:
                if not self._should_upgrade():  # CONNECT, which the app answers.
                    return None
                start = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.scope["http_version"].encode())
                kept = (b"%b: %b" % header for header in self.headers if header[0] != b"upgrade")
                data = b"\r\n".join((start, *kept, b"", data[upgrade.args[0] :]))
                self.parser = HttpRequestParser(self)

    def _refuse(self, error: BadRequest) -> None:
        """Send a 400 in the app's error format, unless another response is in progress, and close the connection."""
        answering = self.cycle and not self.cycle.response_complete and (self.cycle.response_started or self.pipeline)
        if not answering:
            response = error_response(error)
            head = b"".join(b"%b: %b\r\n" % header for header in (*response.raw_headers, (b"connection", b"close")))
            self.transport.write(b"HTTP/1.1 400 Bad Request\r\n%b\r\n%b" % (head, bytes(response.body)))
        self.transport.close()

    def _awaited(self) -> tuple[str, object] | None:
        """Return what we are waiting for the client to do, if no other timer covers it. Progress changes the value."""
        if self.transport.is_closing():  # Closing waits until the client has read all buffered output.
            return "read", self.transport.get_write_buffer_size()
        # uvicorn's timer runs only from a response to the next byte, even a byte of a header or of a refused body.
        if not self.timeout_keep_alive_task and (self.cycle is None or self.cycle.response_complete):
            return "ask", self.cycle
        return None

    def _schedule_stall_check(self, awaited_before: object) -> None:
        """Abort the connection if the client makes no progress between two checks."""

        def check() -> None:
            if (awaited := self._awaited()) and awaited == awaited_before:
                self.transport.abort()
            else:
                self._schedule_stall_check(awaited)

        seconds = cast(FastAPI, self.config.app).state.settings.limits.reader_stall_seconds
        self._stall_check = self.loop.call_later(seconds, check)


def _not_http(error: HttpParserError) -> BadRequest:
    of_length = "content-length" in str(error).lower()
    return BadRequest(f"This is not valid HTTP: {error}.", phrase="invalid Content-Length" if of_length else None)


def run_server(
    settings: Settings, host: str, port: int, overrides: Overrides | None = None, *, worker: Worker | None = None
) -> None:
    """Serve until a signal stops the server. A `worker` has set up logging already, and does not listen itself."""
    if not worker:
        log_to_stderr()
    if settings.demo and is_loopback(host):
        settings = settings.model_copy(update={"auth": settings.auth.model_copy(update={"passwordless_login": True})})
    _allow_many_sockets()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    app = create_app(settings, overrides)
    app.state.worker, config = worker, server_config(app, host, port)
    server = WorkerServer(config, worker.channel) if worker else HttpServer(config)
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(_serve(app, server))


def server_config(app: FastAPI, host: str, port: int) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        host=host,
        port=port,
        http=HttpProtocol,
        ws="none",
        server_header=False,
        log_config=None,
        access_log=False,
        proxy_headers=False,  # The app reads them itself, from `trusted_proxies` alone.
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=math.ceil(app.state.settings.limits.shutdown_grace_seconds) + CLOSING_SECONDS,
    )


def _allow_many_sockets() -> None:
    """Raise the limit on open files. A turn holds two sockets, and the usual limit is 1,024 or less."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))


async def _serve(app: FastAPI, server: uvicorn.Server) -> None:
    """Open the data files, and serve. A failure here is one line; in the app's lifespan it would be a stack trace."""
    settings, overrides = app.state.settings, app.state.overrides or Overrides()
    async with open_store(settings) as database:
        await SecretCipher.open(settings, database)
        if overrides.history is None:
            overrides = replace(overrides, history=await asyncio.to_thread(open_history, settings))
        app.state.database, app.state.overrides = database, overrides
        export_spans()
        # uvicorn raises the signal again once it has stopped, and a stop that was asked for should exit with 0.
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, lambda *_: None)
        if not app.state.worker:
            log_as_server(settings.logging)
        gc.freeze()  # What is loaded by now is never freed, so the garbage collector can skip it.
        await server.serve()
