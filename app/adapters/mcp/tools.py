"""The six tools."""

from typing import Any

from mcp.types import CallToolResult, TextContent, Tool

from app.auth.caller import Caller, Source
from app.coordination.service import CoordinatorService
from app.errors import BadRequest, MessageTooLong, NotFound, OverBudget, public_error
from muster import __version__
from muster.coordinator.events import DEFAULT_LIMIT, limit_of
from muster.plain_json import as_json
from muster.security import Role
from muster.strategies import STRATEGIES
from muster.strategies.choice import AUTO

_HOST = Caller(Source.MCP, "host", Role.ADMIN)
"""An admin, since whoever can start this process can read its data folder."""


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
