"""`muster mcp`: its six tools, and the SDK's stdio transport, adapted for requests that are piped in.

Left alone, the SDK drops the requests under way when its input ends, and says nothing to a line that is no request.
"""

import asyncio
import json
import logging
import os
import select
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio import BrokenResourceError
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.dispatcher import as_request_id, coerce_request_id
from mcp.shared.message import SessionMessage
from mcp.types import CallToolRequestParams, CallToolResult, ListToolsResult, TextContent, Tool
from pydantic import ValidationError

from app.auth.caller import Caller, Source
from app.coordination.service import CoordinatorService
from app.errors import BadRequest, MessageTooLong, NotFound, OverBudget, public_error
from app.services import open_coordination_alone
from app.settings import Settings
from muster import __version__
from muster.coordinator.adapter import DEFAULT_LIMIT, limit_of
from muster.security import Role
from muster.strategies import STRATEGIES
from muster.strategies.choice import AUTO
from muster.validation import as_json

_POLL_SECONDS = 0.05

Streams = tuple[MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]]

_HOST = Caller(Source.MCP, "host", Role.ADMIN)
"""An admin, since whoever can start this process can read its data folder."""

_NAME = "deepseek-multi-agent-plugin"
"""The name by which hosts already know these tools."""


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


def _tool(name: str, description: str, required: tuple[str, ...] = (), **properties: Any) -> Tool:
    schema = {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})
    return Tool(name=name, description=description, input_schema=schema)


def _names(description: str) -> dict[str, Any]:
    return {"type": "array", "items": {"type": "string"}, "description": description}


_SESSION = {"type": "string", "description": "Any id. A session has its own agents and memory."}
_LIMIT = {"type": "integer", "default": DEFAULT_LIMIT, "description": "How many, newest first."}

TOOLS = [
    _tool(
        "run",
        "Have the team of agents work on a prompt together. The answer is in `final`, and each step in `rounds`.",
        ("prompt",),
        prompt={"type": "string", "description": "The question or task."},
        strategy={"type": "string", "enum": [AUTO, *STRATEGIES], "description": "How the agents work together."},
        rounds={"type": "integer", "minimum": 1, "description": "For broadcast, debate and relay."},
        session_id=_SESSION,
        judge={"type": "string", "description": "The agent that decides a debate or a tied consensus."},
        order=_names("The agents' order, for sequential and relay."),
        workers=_names("The agents that a supervisor may give tasks to."),
        timeout={"type": "number", "description": "Seconds for each agent call."},
    ),
    _tool("agents", "List the team's agents, with their capabilities and token usage."),
    _tool(
        "register",
        "Add agents to the team, or replace those of the same names.",
        ("agents",),
        agents={
            "type": "array",
            "items": {"type": "object"},
            "description": "Each has a name, a kind (model, deepseek, openai, http, fallback, mock or echo), and that "
            "kind's options, such as system_prompt.",
        },
        session_id=_SESSION,
    ),
    _tool("status", "Show the agents' names, the strategy that auto would pick, and counts of runs and sessions."),
    _tool("history", "List the prompts and answers of finished runs, if a history is kept.", limit=_LIMIT),
    _tool(
        "runs",
        "List the latest runs, or show the trace of one: who was called, for how long, and what failed.",
        run_id={"type": "string", "description": "A run's meta.run_id."},
        limit=_LIMIT,
    ),
]


async def call_tool(coordination: CoordinatorService, name: str, arguments: dict[str, Any]) -> CallToolResult:
    try:
        reply = await _reply(coordination, name, arguments)
    except OverBudget as error:
        return _result(f"error: {error.phrase}. {error}", error.body(), failed=True)
    except Exception as raised:
        return _result(f"error: {_message(raised, arguments)}", failed=True)
    if name == "run" and reply["meta"]["status"] == "failed":
        return _result(f"error: {reply['meta']['error']}", reply, failed=True)
    return _result(reply)


async def _reply(coordination: CoordinatorService, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    if name not in (tool.name for tool in TOOLS):
        raise BadRequest(f"Use one of: {', '.join(tool.name for tool in TOOLS)}.", phrase=f"unknown tool: {name}")
    if name == "runs" and arguments.get("run_id"):
        return await coordination.traces.get(str(arguments["run_id"]))
    if name == "runs":
        return await coordination.traces.newest(limit_of(arguments.get("limit") or None))
    reply = await coordination.handle(_HOST, arguments | {"type": name})
    if name == "status":
        reply |= {"version": __version__, "sessions": await coordination.sessions.count(_HOST.id)}
    return reply


def _message(raised: Exception, arguments: dict[str, Any]) -> str:
    error = public_error(raised)
    if isinstance(error, NotFound) and "run_id" in arguments:
        return f"{error.phrase}: {arguments['run_id']}"
    if error.status == 400:  # An event's own error has the cause in its phrase.
        return str(error) if error.phrase in (BadRequest.phrase, MessageTooLong.phrase) else error.phrase
    return f"{error.phrase}. {error}"


def _result(*parts: object, failed: bool = False) -> CallToolResult:
    texts = (part if isinstance(part, str) else as_json(part).decode() for part in parts)
    result = CallToolResult(content=[TextContent(type="text", text=text) for text in texts])
    return result.model_copy(update={"is_error": True}) if failed else result


async def serve_mcp(settings: Settings) -> None:
    """Serves any number of requests at once, until the input ends."""
    level = logging.getLevelNamesMapping().get(os.environ.get("MCP_LOG_LEVEL", "").upper(), logging.ERROR)
    for name in ("app", "mcp"):
        logging.getLogger(name).setLevel(level)

    async def on_list_tools(_context: ServerRequestContext[Any], _params: object) -> ListToolsResult:
        return ListToolsResult(tools=TOOLS)

    async def on_call_tool(_context: ServerRequestContext[Any], params: CallToolRequestParams) -> CallToolResult:
        return await call_tool(coordination, params.name, params.arguments or {})

    server = Server(_NAME, title="Muster", version=__version__, on_list_tools=on_list_tools, on_call_tool=on_call_tool)
    try:
        async with open_coordination_alone(settings) as coordination:
            serving = asyncio.create_task(_serve(server))
            await asyncio.wait([serving])
    except asyncio.CancelledError:
        # A signal. The runs have been stopped and stored, and nothing can interrupt the SDK's wait for a line.
        os._exit(0)
    try:
        serving.result()
    except* (BrokenPipeError, BrokenResourceError):
        # The host has gone. Left to tidy up, Python 3.13 would complain of the reply that the SDK still buffers.
        os._exit(0)


async def _serve(server: Server[Any]) -> None:
    async with stdio_streams() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
