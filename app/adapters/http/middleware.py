"""Handles every request's forwarded headers, id, trace, metrics and log line, and answers unknown routes."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import cast

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from fastapi.routing import iter_route_contexts
from opentelemetry.trace import SpanKind
from pydantic import IPvAnyNetwork
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from app.adapters.http import a2a, chat
from app.adapters.http.errors import error_response
from app.adapters.http.routing import identify, public_path, roles_needed
from app.errors import NotFound, ShuttingDown, TooMany
from app.monitoring import log_context, metrics
from muster import telemetry

_READ = {b"x-request-id", b"traceparent", b"tracestate"}
_REQUEST_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
_PROBES = ("/health", "/ready", "/metrics")
_NO_ROUTE = "none"
_CLIENT_LEFT = 499
_PATH_SHOWN = 300


def refusal_at(path: str) -> Callable[[Exception], Response]:
    """How an error is worded where no route does that: under a protocol's path, in its shape."""
    own = (each.error_response for each in (chat, a2a) if path.startswith(f"{each.router.prefix}/"))
    return next(own, error_response)


async def answer_unknown_route(request: Request, _error: Exception) -> Response:
    """A path that is one slash away from a route's is redirected. Starlette would do so before any check."""
    root, path = request.scope.get("root_path", ""), request.scope["path"]
    asked = path.removeprefix(root)
    meant = asked.rstrip("/") or "/"
    routes = iter_route_contexts(request.app.routes) if meant != asked else ()
    route = next((each for each in routes if each.path_regex.match(meant)), None)
    try:
        if not route or roles_needed(route.dependant):
            await identify(request)
    except Exception as error:
        return refusal_at(asked)(error)
    if route:
        query = request.scope["query_string"].decode("latin-1")
        return RedirectResponse(request.base_url.replace(path=public_path(request.scope, meant), query=query))
    return refusal_at(asked)(NotFound(f"There is no {request.method} {path}. {root}/docs lists the routes."))


class TelemetryMiddleware:
    def __init__(self, app: ASGIApp, most_at_once: int) -> None:
        self._app = app
        self._most_at_once = most_at_once
        self._at_once = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"] if name in _READ}
        given = headers.get("x-request-id", "")
        log_context.begin(request=(request_id := given if _REQUEST_ID.fullmatch(given) else os.urandom(8).hex()))
        status, started = _CLIENT_LEFT, time.monotonic()

        # No coroutine of its own, as each token passes through here.
        def sending(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            return send(message)

        method, path = scope["method"], scope["path"]
        asked = path.removeprefix(scope.get("root_path", ""))
        is_probe = asked in _PROBES
        refusal = refusal_at(asked)
        app = self._app if self._at_once < self._most_at_once or is_probe else refusal(self._at_limit())
        traced = (
            telemetry.NO_SPAN if is_probe else telemetry.span(method, {"http.request.method": method}, SpanKind.SERVER)
        )
        self._at_once += 1
        # Also with no `traceparent`: a task may have inherited the trace of an earlier request on its connection.
        with telemetry.continuing(headers), traced as span:
            try:
                await app(scope, receive, sending)
            except asyncio.CancelledError:
                # The server has stopped waiting for it, and would answer with a plain 500 and a stack trace.
                if status == _CLIENT_LEFT:
                    await refusal(ShuttingDown())(scope, receive, sending)
            finally:
                self._at_once -= 1
                route = getattr(scope.get("route"), "path", _NO_ROUTE)
                if span.is_recording():
                    span.update_name(f"{method} {route}")
                    span.set_attributes({"http.route": route, "http.response.status_code": status})
                    span.set_attribute("muster.request.id", request_id)
                    log_context.add(trace=f"{span.get_span_context().trace_id:032x}")
                if status >= 500:
                    telemetry.note_failure(span, str(status))
                # Without the query, which is where people put tokens.
                client, seconds = (scope.get("client") or [""])[0], time.monotonic() - started
                quiet = is_probe and status == 200
                metrics.request_ended(route, method, path[:_PATH_SHOWN], status, seconds, client, quiet=quiet)

    def _at_limit(self) -> TooMany:
        detail = f"The server is at its limit of {self._most_at_once} requests at once. Try again shortly."
        return TooMany(detail, retry_after=1)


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
