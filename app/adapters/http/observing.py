"""What happens round every request: it gets an id, joins its caller's trace, is counted, and is logged."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable

from opentelemetry.trace import SpanKind
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.adapters.http.unknown import refusal_at
from app.errors import ShuttingDown, TooMany
from app.observing import activity, ids
from muster import telemetry

_READ = {b"x-request-id", b"traceparent", b"tracestate"}
_REQUEST_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
_PROBES = ("/health", "/ready", "/metrics")
_NO_ROUTE = "none"
_CLIENT_LEFT = 499
_PATH_SHOWN = 300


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
        ids.begin(request=(request_id := given if _REQUEST_ID.fullmatch(given) else os.urandom(8).hex()))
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
                    ids.add(trace=f"{span.get_span_context().trace_id:032x}")
                if status >= 500:
                    telemetry.note_failure(span, str(status))
                # Without the query, which is where people put tokens.
                client, seconds = (scope.get("client") or [""])[0], time.monotonic() - started
                quiet = is_probe and status == 200
                activity.request_ended(route, method, path[:_PATH_SHOWN], status, seconds, client, quiet=quiet)

    def _at_limit(self) -> TooMany:
        detail = f"The server is at its limit of {self._most_at_once} requests at once. Try again shortly."
        return TooMany(detail, retry_after=1)
