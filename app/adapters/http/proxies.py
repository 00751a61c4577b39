"""Decides whose forwarded headers are believed."""

from collections.abc import Iterable
from typing import cast

from pydantic import IPvAnyNetwork
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware


class ForwardedHeadersMiddleware:
    """Takes the client's address and scheme from `X-Forwarded-For` and `-Proto`, where a trusted proxy sent them."""

    def __init__(self, app: ASGIApp, trusted: Iterable[IPvAnyNetwork]) -> None:
        self._app = cast(ASGIApp, ProxyHeadersMiddleware(app, list(map(str, trusted))))  # type: ignore[arg-type]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            _restore_peer(scope, receive)
        await self._app(scope, receive, send)


def _restore_peer(scope: Scope, receive: Receive) -> None:
    """Plain `uvicorn` has by now believed any sender on loopback, and ASGI has no way to ask who really connected.

    Its `receive` is a method of an object that holds the connection. Any other server's word stands, as does uvicorn's
    on a Unix socket, whose peer has no address.
    """
    transport = getattr(getattr(receive, "__self__", None), "transport", None)
    if transport and isinstance(peer := transport.get_extra_info("peername"), tuple):
        scope["client"] = peer[:2]
        scope["scheme"] = "https" if transport.get_extra_info("sslcontext") else "http"
