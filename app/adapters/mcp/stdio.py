"""The SDK's stdio transport, made fit for requests that are piped in.

Left alone, the SDK drops the requests under way when its input ends, and says nothing to a line that is no request.
"""

import json
import os
import select
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.server.stdio import stdio_server
from mcp.shared.dispatcher import as_request_id, coerce_request_id
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

_POLL_SECONDS = 0.05

Streams = tuple[MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]]


@asynccontextmanager
async def stdio_streams() -> AsyncIterator[Streams]:
    to_server, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_server = anyio.create_memory_object_stream[SessionMessage]()
    unanswered: set[object] = set()
    output = os.dup(1)  # The SDK is about to point the original elsewhere.

    async def pass_in() -> None:
        async with to_server, stdin:
            async for item in stdin:
                if isinstance(item, Exception):
                    if reply := _reply_to_junk(item):
                        await stdout.send(SessionMessage(reply))
                    continue
                if isinstance(message := item.message, types.JSONRPCRequest):
                    unanswered.add(_key(message.id))
                elif isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
                    unanswered.discard(_key((message.params or {}).get("requestId")))
                await to_server.send(item)
            while unanswered and not _is_unread(output):  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
            os.close(output)

    async def pass_out() -> None:
        async with from_server, stdout:
            async for item in from_server:
                await stdout.send(item)
                if isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError):
                    unanswered.discard(_key(item.message.id))

    async with stdio_server() as (stdin, stdout), anyio.create_task_group() as tasks:
        tasks.start_soon(pass_in)
        tasks.start_soon(pass_out)
        yield incoming, outgoing


def _key(request_id: object) -> object:
    """The SDK takes "7" and 7 for one request, and never answers one that it has cancelled."""
    return None if (valid := as_request_id(request_id)) is None else coerce_request_id(valid)


def _is_unread(descriptor: int) -> bool:
    """Whether the other end of this pipe has been closed, so that the host has left and not merely finished asking."""
    if sys.platform == "win32":
        return False
    poll = select.poll()
    poll.register(descriptor, 0)
    return bool(poll.poll(0))


def _reply_to_junk(failure: Exception) -> types.JSONRPCError | None:
    """For a line that is not JSON, or not an object. The SDK answers a malformed request itself."""
    problem = failure.errors()[0] if isinstance(failure, ValidationError) else None
    if problem and problem["type"] == "json_invalid" and _is_unparsable(problem["input"]):
        error = types.ErrorData(code=types.PARSE_ERROR, message="Parse error")
    elif problem and problem["type"] == "model_type" and len(problem["loc"]) == 1:
        error = types.ErrorData(code=types.INVALID_REQUEST, message="Invalid request")
    else:
        return None
    return types.JSONRPCError(jsonrpc="2.0", id=None, error=error)


def _is_unparsable(line: str) -> bool:
    try:
        json.loads(line.strip() or "{}")
    except (ValueError, RecursionError) as error:
        return isinstance(error, json.JSONDecodeError)
    return False
