"""The HTTP client under the SDK's transport. It adds a limit on bodies, and keeps secrets out of the SDK's log."""

import asyncio
import logging
import re
from contextvars import ContextVar
from functools import partial

import httpx2

from muster.models.bounded import BoundedStream
from muster.models.config import MAX_REPLY_BYTES
from muster.tools.config import ToolServerConfig

TOO_LONG = f"it sent more than {MAX_REPLY_BYTES} bytes in one answer"

_SESSION_LOST = re.compile(rb"session.?id|session (not found|expired)|(invalid|unknown) session|not initialized", re.I)
_server: ContextVar[ToolServerConfig] = ContextVar("server")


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
