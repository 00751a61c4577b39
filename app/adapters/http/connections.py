"""How `muster serve` accepts connections and lets go of them, where uvicorn's own ways fail under load."""

import asyncio
import socket
import sys
from functools import partial
from typing import cast

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.adapters.http.errors import error_response
from app.errors import BadRequest

_ACCEPTS_AT_ONCE = 64


class Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """uvloop accepts one connection on a listener in each pass, and a busy loop makes ten passes a second."""
        await super().startup(sockets)
        if sys.platform != "win32":
            protocol = partial(Protocol, self.config, self.server_state, self.lifespan.state)
            listen = partial(asyncio.get_running_loop().create_server, protocol, backlog=self.config.backlog)
            listeners = [listener for server in self.servers for listener in server.sockets]
            self.servers += [await listen(sock=listener.dup()) for listener in listeners * (_ACCEPTS_AT_ONCE - 1)]


class Protocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._look_later(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_look.cancel()
        super().connection_lost(exc)

    def _look_later(self, unsent_before: int | None) -> None:
        """Closing waits for all that is unsent to be read, which a stalled reader would drag out for ever."""

        def look() -> None:
            unsent = self.transport.get_write_buffer_size() if self.transport.is_closing() else None
            if unsent and unsent == unsent_before:
                self.transport.abort()
            else:
                self._look_later(unsent)

        seconds = cast(FastAPI, self.config.app).state.settings.limits.reader_stall_seconds
        self._next_look = self.loop.call_later(seconds, look)

    def send_400_response(self, msg: str) -> None:
        """A request that is not valid HTTP never reaches the app, and gets the app's form of error all the same."""
        # uvicorn calls this while it handles the parser's exception, which alone has the reason.
        of_length = "content-length" in str(sys.exception()).lower()
        error = BadRequest(
            f"This is not valid HTTP: {sys.exception()}.", phrase="invalid Content-Length" if of_length else None
        )
        response = error_response(error)
        head = b"".join(b"%b: %b\r\n" % header for header in (*response.raw_headers, (b"connection", b"close")))
        self.transport.write(b"HTTP/1.1 400 Bad Request\r\n%b\r\n%b" % (head, bytes(response.body)))
        self.transport.close()
