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
from app.adapters.workers.protocol import READY, Worker
from app.agents.factory import Overrides, open_history
from app.errors import BadRequest
from app.monitoring.span_export import export_spans
from app.services import open_store
from app.settings import Settings
from app.store.encryption import SecretCipher
from muster.security import is_loopback

_ACCEPTS_AT_ONCE = 64
_MAX_HEAD_BYTES = 64 * 1024
"""Of a request's address and headers together."""
_MAX_PIPELINED = 32
"""Requests that may wait on one connection behind the one that is being answered."""

_OPEN_FILES = 65_536
_ALLOCATIONS_PER_COLLECTION = 50_000
"""At the default of 700, a burst of requests spends a tenth of its time walking objects that are still in use."""
_IDLE_SECONDS = 75
"""Longer than clients and proxies keep a connection. At uvicorn's 5 s it may close just as one sends on it."""


class HttpServer(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """uvloop accepts one connection on a listener in each pass, and a busy loop makes ten passes a second."""
        await super().startup(sockets)
        if sys.platform != "win32":
            protocol = partial(HttpProtocol, self.config, self.server_state, self.lifespan.state)
            listen = partial(asyncio.get_running_loop().create_server, protocol, backlog=self.config.backlog)
            listeners = [listener for server in self.servers for listener in server.sockets]
            self.servers += [await listen(sock=listener.dup()) for listener in listeners * (_ACCEPTS_AT_ONCE - 1)]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Told to wait no longer, uvicorn would leave the app open, to be torn down with a stack trace."""
        await super().shutdown(sockets)
        if self.force_exit and not self.lifespan.shutdown_event.is_set():
            for request in self.server_state.tasks:
                request.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.lifespan.shutdown(), CLOSING_SECONDS)


class WorkerServer(HttpServer):
    """Takes its connections from the supervisor, and stops when that has gone."""

    def __init__(self, config: uvicorn.Config, channel: socket.socket) -> None:
        super().__init__(config)
        self._channel = channel
        self._adopting = set[asyncio.Task[None]]()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._channel.setblocking(False)
        asyncio.get_running_loop().add_reader(self._channel.fileno(), self._receive)
        with suppress(ConnectionError):  # The reader finds that too.
            self._channel.send(READY)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().remove_reader(self._channel.fileno())
        self._channel.close()  # The supervisor now passes this worker over.
        await asyncio.gather(*self._adopting)
        await super().shutdown(sockets)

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
            for descriptor in descriptors:  # There is none where this process may open no more.
                connection = socket.socket(fileno=descriptor)
                connection.set_inheritable(False)
                self._adopting.add(task := asyncio.create_task(self._adopt(connection)))
                task.add_done_callback(self._adopting.discard)

    async def _adopt(self, connection: socket.socket) -> None:
        protocol = partial(HttpProtocol, self.config, self.server_state, self.lifespan.state)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            await asyncio.get_running_loop().connect_accepted_socket(protocol, connection)
        except OSError:  # Its client has left already.
            connection.close()


class HeadTooLarge(BadRequest):
    phrase = "request head too large"

    def __init__(self) -> None:
        super().__init__(f"A request's address and headers have at most {_MAX_HEAD_BYTES} bytes together. Send less.")


class HttpProtocol(HttpToolsProtocol):
    _unplaced = 0
    """Bytes read since a head or a piece of a body was last complete. The parser keeps them, without a limit."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._look_later(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_look.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._unplaced += len(data)
        try:
            self._parse(data)
        except HttpParserError as error:
            # It wraps what a callback has raised.
            self._refuse(error.__context__ if isinstance(error.__context__, BadRequest) else _not_http(error))
        else:
            if self._unplaced > _MAX_HEAD_BYTES:
                self._refuse(HeadTooLarge())

    def on_headers_complete(self) -> None:
        self._unplaced = 0
        if len(self.url) + sum(len(name) + len(value) for name, value in self.headers) > _MAX_HEAD_BYTES:
            raise HeadTooLarge
        if len(self.pipeline) >= _MAX_PIPELINED:
            raise BadRequest(f"At most {_MAX_PIPELINED} requests may wait on one connection. Read the answers first.")
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unplaced = 0
        super().on_body(body)

    def _should_upgrade(self) -> bool:
        """Has uvicorn pass over such a request, which `_parse` then reads again."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def _parse(self, data: bytes) -> None:
        """Java's client and `curl --http2` offer an upgrade, whose body the parser skips. So the offer is cut out."""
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
        """A request that never reaches the app gets the app's form of error all the same."""
        answering = self.cycle and not self.cycle.response_complete and (self.cycle.response_started or self.pipeline)
        if not answering:
            response = error_response(error)
            head = b"".join(b"%b: %b\r\n" % header for header in (*response.raw_headers, (b"connection", b"close")))
            self.transport.write(b"HTTP/1.1 400 Bad Request\r\n%b\r\n%b" % (head, bytes(response.body)))
        self.transport.close()

    def _awaited(self) -> tuple[str, object] | None:
        """What we wait for the client to do, where no other timer bounds that. It changes as the client gets on."""
        if self.transport.is_closing():  # That waits for all that is unsent to be read.
            return "read", self.transport.get_write_buffer_size()
        # uvicorn times a connection only from an answer to the next byte, be that of a head or of a refused body.
        if not self.timeout_keep_alive_task and (self.cycle is None or self.cycle.response_complete):
            return "ask", self.cycle
        return None

    def _look_later(self, awaited_before: object) -> None:
        def look() -> None:
            if (awaited := self._awaited()) and awaited == awaited_before:
                self.transport.abort()
            else:
                self._look_later(awaited)

        seconds = cast(FastAPI, self.config.app).state.settings.limits.reader_stall_seconds
        self._next_look = self.loop.call_later(seconds, look)


def _not_http(error: HttpParserError) -> BadRequest:
    of_length = "content-length" in str(error).lower()
    return BadRequest(f"This is not valid HTTP: {error}.", phrase="invalid Content-Length" if of_length else None)


def run_server(
    settings: Settings, host: str, port: int, overrides: Overrides | None = None, *, worker: Worker | None = None
) -> None:
    """Blocks until a signal stops it. A `worker` has set up its log already, and does not listen itself."""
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
    """A turn holds two, and a process usually starts with leave to open 1,024 files or fewer."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))


async def _serve(app: FastAPI, server: uvicorn.Server) -> None:
    """The files are opened here, where a failure is one line. Inside the app's start-up it would be a stack trace."""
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
        gc.freeze()  # What is loaded by now stays for good, and the collector need not walk it again and again.
        await server.serve()
