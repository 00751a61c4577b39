"""The HTTP client under the SDK's transport. It adds a limit on bodies, and keeps secrets out of the SDK's log."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextvars import ContextVar

import httpx2

from muster.models.config import MAX_REPLY_BYTES
from muster.tools.config import ToolServerConfig

TOO_LONG = f"it sent more than {MAX_REPLY_BYTES} bytes in one answer"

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
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Limited(response.stream)


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise AnswerRefused(TOO_LONG)
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


def _hide_secrets(record: logging.LogRecord) -> bool:
    """Of our own connections. The SDK's tracebacks quote a server's answer, and its warnings a redirect's address."""
    if config := _server.get(None):
        record.msg, record.args, record.exc_info = config.without_secrets(record.getMessage()), (), None
    return True


logging.getLogger("mcp.client.streamable_http").addFilter(_hide_secrets)
