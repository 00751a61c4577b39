"""The middleware for telemetry, forwarded headers and the path prefix, and the handler for unknown routes."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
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

_TRACING_HEADERS = {b"x-request-id", b"traceparent", b"tracestate"}
_REQUEST_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
_PROBES = ("/health", "/ready", "/metrics")
_NO_ROUTE = "none"
_CLIENT_LEFT = 499
_PATH_SHOWN = 300


def _error_formatter(path: str) -> Callable[[Exception], Response]:
    """Return the function that formats errors for `path` outside a route: OpenAI's format, A2A's, or our own."""
    own = (each.error_response for each in (chat, a2a) if path.startswith(f"{each.router.prefix}/"))
    return next(own, error_response)


async def answer_unknown_route(request: Request, _error: Exception) -> Response:
    """Answer with a 404, or redirect a path that only has an extra trailing slash.

    The token is checked first, which Starlette's own redirect would not do.
    """
    root, path = request.scope.get("root_path", ""), request.scope["path"]
    route_path = path.removeprefix(root)
    trimmed = route_path.rstrip("/") or "/"
    routes = iter_route_contexts(request.app.routes) if trimmed != route_path else ()
    route = next((each for each in routes if each.path_regex.match(trimmed)), None)
    try:
        if not route or roles_needed(route.dependant):
            await identify(request)
    except Exception as error:
        return _error_formatter(route_path)(error)
    if route:
        query = request.scope["query_string"].decode("latin-1")
        return RedirectResponse(request.base_url.replace(path=public_path(request.scope, trimmed), query=query))
    return _error_formatter(route_path)(NotFound(f"There is no {request.method} {path}. {root}/docs lists the routes."))


class TelemetryMiddleware:
    """Gives each request an id, a span, metrics and a log line, and enforces `limits.requests`."""

    def __init__(self, app: ASGIApp, max_requests: int) -> None:
        self._app = app
        self._max_requests = max_requests
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = {
            name.decode(): value.decode("latin-1") for name, value in scope["headers"] if name in _TRACING_HEADERS
        }
        given = headers.get("x-request-id", "")
        log_context.begin(request=(request_id := given if _REQUEST_ID.fullmatch(given) else os.urandom(8).hex()))
        status, started = _CLIENT_LEFT, time.monotonic()

        # A plain function, to save a coroutine for each streamed token.
        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            return send(message)

        method, path = scope["method"], scope["path"]
        route_path = path.removeprefix(scope.get("root_path", ""))
        is_probe = route_path in _PROBES
        format_error = _error_formatter(route_path)
        app = self._app if self._in_flight < self._max_requests or is_probe else format_error(self._at_limit())
        traced = (
            telemetry.NO_SPAN if is_probe else telemetry.span(method, {"http.request.method": method}, SpanKind.SERVER)
        )
        self._in_flight += 1
        # Needed even without `traceparent`, as the task may have inherited an earlier request's trace.
        with telemetry.continuing(headers), traced as span:
            try:
                await app(scope, receive, send_with_id)
            except asyncio.CancelledError:
                # uvicorn has stopped waiting for this request, and would answer with a plain 500 and a stack trace.
                if status == _CLIENT_LEFT:
                    await format_error(ShuttingDown())(scope, receive, send_with_id)
            finally:
                self._in_flight -= 1
                route = getattr(scope.get("route"), "path", _NO_ROUTE)
                if span.is_recording():
                    span.update_name(f"{method} {route}")
                    span.set_attributes({"http.route": route, "http.response.status_code": status})
                    span.set_attribute("muster.request.id", request_id)
                    log_context.add(trace=f"{span.get_span_context().trace_id:032x}")
                if status >= 500:
                    telemetry.note_failure(span, str(status))
                # The query string is left out, as people put tokens there.
                client, seconds = (scope.get("client") or [""])[0], time.monotonic() - started
                quiet = is_probe and status == 200
                metrics.request_ended(route, method, path[:_PATH_SHOWN], status, seconds, client, quiet=quiet)

    def _at_limit(self) -> TooMany:
        detail = f"The server is at its limit of {self._max_requests} requests at once. Try again shortly."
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
    """Put the real peer's address and scheme back into `scope`.

    Plain `uvicorn` has already applied the forwarded headers of any sender on loopback, and ASGI has no way to ask who
    really connected. But uvicorn's `receive` is a method of an object that holds the connection. Under any other
    server, or on a Unix socket, whose peer has no address, the scope is left unchanged.
    """
    transport = getattr(getattr(receive, "__self__", None), "transport", None)
    if transport and isinstance(peer := transport.get_extra_info("peername"), tuple):
        scope["client"] = peer[:2]
        scope["scheme"] = "https" if transport.get_extra_info("sslcontext") else "http"


class PathPrefixMiddleware:
    """Makes each request's path start with `path_prefix`, whether or not a proxy has stripped it.

    Routing, redirects and the API docs then take the prefix from `root_path`.
    """

    def __init__(self, app: ASGIApp, prefix: str, routes: Collection[str]) -> None:
        self._app = app
        self._prefix = prefix
        starts = (route.partition("{")[0].rstrip("/") for route in routes)
        self._ambiguous_routes = tuple(f"{start}/" for start in starts if start.startswith(f"{prefix}/"))
        """The routes whose own paths start with the prefix."""
        self._first_segments = set(map(_first_segment, routes))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            # A server that has a root path of its own has put it in front of the path.
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            scope = {
                **scope,
                "root_path": self._prefix,
                "path": path if self._has_prefix(path) else self._prefix + path,
            }
        await self._app(scope, receive, send)

    def _has_prefix(self, path: str) -> bool:
        if not f"{path}/".startswith(f"{self._prefix}/"):
            return False
        # With the prefix /api, /api/health still has its prefix, while /api/threads is /api/api/threads stripped.
        # /api/agents could be either, and is treated as stripped.
        step = _first_segment(path.removeprefix(self._prefix))
        follows = step in self._first_segments and not f"{path}/".startswith(self._ambiguous_routes)
        return follows or _first_segment(path) not in self._first_segments


def _first_segment(path: str) -> str:
    return path.removeprefix("/").partition("/")[0]
