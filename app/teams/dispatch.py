"""Reads the tasks that a leader hands out. A doubtful plan never runs in part, and never passes as an answer."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from app.settings import name_key
from app.teams.loose_json import read_value
from app.upstream.messages import ThreadMessage, text_of
from muster.exceptions import DSMAError
from muster.models.messages import Tool
from muster.models.thinking import split_thinking

ORCHESTRATION = "agent_orchestration"
"""The name of the skill, of its tool, and of its fenced block."""

_ENTRY_SCHEMA = {
    "type": "object",
    "properties": {
        "agent": {"type": "string", "description": "The name of a specialist in your briefing."},
        "task": {"type": "string", "description": "What it must do, in full."},
    },
    "required": ["agent", "task"],
}
DISPATCH_TOOL = Tool(
    ORCHESTRATION,
    "Hand tasks to specialists. They work at the same time. This ends your turn; their results come in the next.",
    {
        "type": "object",
        "properties": {"dispatches": {"type": "array", "items": _ENTRY_SCHEMA}},
        "required": ["dispatches"],
    },
)


class Dispatch(NamedTuple):
    agent: str
    task: str


class BadDispatch(DSMAError):
    """The leader tried to hand out tasks, and must try again. The message tells it why."""


_CUT_OR_GARBLED = "the list was cut off, or is not JSON"
_AGENT_KEYS = ("agent", "agent_name", "specialist", "assignee", "name", "to")
_TASK_KEYS = ("task", "message", "new_message", "instruction", "instructions", "prompt", "description", "content")
_WRAPPER_KEYS = ("dispatches", "dispatch", "tasks", "arguments", "parameters")
_SCHEMA_KEYS = {"description", "value", "type", "title"}
_MAX_FALSE_STARTS = 50

_VALUE = r"""(?=["']?(?:\{|\[\s*+(?:[\[\]{"']|\Z)))"""
_FENCE = r"(?:```|~~~)[ ]?"
# What chat templates and Markdown put between a tool's name and its arguments.
_MARKUP = r"""(?:\s++|[`"'*>:,(=]|<[^<>]{0,80}>|json|dispatches|arguments|parameters){0,30}?"""
_SIGNS = re.compile(
    rf"""(?P<thinking><think>.*?</think>)
      | (?P<tagged>(?:{_FENCE})?{ORCHESTRATION}{_MARKUP}{_VALUE})
      | (?P<garbled>{_FENCE}{ORCHESTRATION})
      | (?P<keyed>(?:["'“]|[{{,]\s*+)dispatches["'”]?\s*+[:：]\s*+(?:{_VALUE}|\Z))
      | (?P<unmarked>(?=(?:\[\s*+)?\{{\s*+["']?(?:agent|agent_name|task)["']?\s*+:|\[\s*+\[\s*+["']))""",
    re.S | re.X,
)
_CALL_BEGUN = re.compile(
    rf"""(?:"name":\s?"|\ name="|<function=|<tool_call>\s?){ORCHESTRATION}|^{ORCHESTRATION}[ :]*$""", re.M
)
_NEXT_VALUE = re.compile(r"[\s,]*+(?=[\[{]\s*[\[{\"'])")
_WORD = re.compile(r"(?!json\b)\b\w")


def read_dispatches(messages: Sequence[ThreadMessage], specialists: Sequence[str], limit: int) -> list[Dispatch]:
    """The dispatches in a leader's messages of one turn, less repeats. Empty means that it has answered."""
    plans: list[Any] = []
    prose = ""
    for message in messages:
        if message["type"] == "ai":
            calls = (*message.get("tool_calls", ()), *message.get("invalid_tool_calls", ()))
            written, beside = _plans_in(split_thinking(text_of(message))[0], specialists)
            plans += [*written, *(call["args"] for call in calls if call["name"] == ORCHESTRATION)]
            prose += beside
    entries = [entry for plan in plans for entry in _entries(plan)]
    if len(entries) > limit:
        raise BadDispatch(f"a list holds at most {limit} tasks, and yours held {len(entries)}")
    if plans and not entries and not _WORD.search(prose):
        raise BadDispatch("you gave neither a task nor an answer")
    return list(dict.fromkeys(_dispatch(entry, specialists) for entry in entries))


def _plans_in(text: str, specialists: Sequence[str]) -> tuple[list[Any], str]:
    """The plans written into `text`, and what it says beside them."""
    plans: list[Any] = []
    prose: list[str] = []
    position = prose_from = false_starts = 0
    while sign := _SIGNS.search(text, position):
        kind, start = sign.lastgroup, sign.end()
        end = start
        found: list[Any] = []
        if kind == "garbled":
            raise BadDispatch(_CUT_OR_GARBLED)
        if kind != "thinking":
            position = start + 1
            if kind == "unmarked" and false_starts > _MAX_FALSE_STARTS:
                continue
            try:
                found, end = _values_at(text, start)
            except ValueError:
                if kind != "unmarked" or any(name in text[start : start + 200] for name in specialists):
                    raise BadDispatch(_CUT_OR_GARBLED) from None
            if not (kind == "tagged" or _is_plan(found, specialists, keyed=kind == "keyed")):
                false_starts += 1
                continue
        plans += found
        prose.append(text[prose_from : sign.start()])
        position = prose_from = end
    beside = "".join([*prose, text[prose_from:]])
    if not plans and _CALL_BEGUN.search(beside):
        raise BadDispatch(_CUT_OR_GARBLED)
    return plans, beside


def _values_at(text: str, start: int) -> tuple[list[Any], int]:
    """The value at `start` and those directly after it, as when a model writes an entry a line."""
    value, end = read_value(text, start)
    values = [value]
    while more := _NEXT_VALUE.match(text, end):
        value, end = read_value(text, more.end())
        values.append(value)
    return values, end


def _is_plan(values: list[Any], specialists: Sequence[str], *, keyed: bool) -> bool:
    """Whether JSON without our tag is meant for us. An answer may hold JSON of its own."""
    try:
        entries = [entry for value in values for entry in _entries(value)]
    except BadDispatch:
        return keyed
    if keyed:
        return not entries or any(_parts(entry) != (None, None) for entry in entries)
    bare = (e for e in entries if isinstance(e, list) or (isinstance(e, dict) and len(e) == 2 and "task" in e))
    return any(_specialist(_parts(entry)[0], specialists) for entry in bare)


def _entries(plan: Any) -> list[Any]:
    """A plan's entries, out of whatever they came wrapped in."""
    if isinstance(plan, str):
        try:
            values, end = _values_at(plan, 0)
        except ValueError:
            raise BadDispatch(_CUT_OR_GARBLED) from None
        if plan[end:].strip("}] \n"):
            raise BadDispatch(_CUT_OR_GARBLED)
        return [entry for value in values for entry in _entries(value)]
    if isinstance(plan, dict):
        wrapper = next((key for key in _WRAPPER_KEYS if key in plan), None)
        return [plan] if wrapper is None else _entries(plan[wrapper])
    if not isinstance(plan, list):
        return [] if plan is None else [plan]
    if len(plan) == 2 and all(isinstance(part, str) for part in plan) and not plan[0].lstrip().startswith("{"):
        return [plan]
    return [entry for item in plan for entry in _entries(item)]


def _parts(entry: Any) -> tuple[Any, Any]:
    """An entry's agent and task, each None where it has none."""
    if isinstance(entry, list):
        return entry[0], entry[1]
    fields = {key.strip().lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}
    agent, task = (next((fields[key] for key in keys if key in fields), None) for keys in (_AGENT_KEYS, _TASK_KEYS))
    return _unwrapped(agent), _unwrapped(task)


def _unwrapped(value: Any) -> Any:
    """Some models fill in a parameter's schema instead of giving its value."""
    if isinstance(value, dict) and value.keys() <= _SCHEMA_KEYS:
        return value.get("value", value.get("description"))
    return value


def _dispatch(entry: Any, specialists: Sequence[str]) -> Dispatch:
    name, task = _parts(entry)
    if not isinstance(name, str):
        raise BadDispatch("an entry names no agent")
    if (agent := _specialist(name, specialists)) is None:
        raise BadDispatch(f"{name[:80]!r} is not a specialist of this team")
    if task and isinstance(task, dict | list):
        task = orjson.dumps(task).decode()
    if not (isinstance(task, str) and task.strip()):
        raise BadDispatch(f"the task for {agent!r} is empty")
    return Dispatch(agent, task.strip())


def _specialist(name: Any, specialists: Sequence[str]) -> str | None:
    """The one specialist that `name` can mean."""
    if isinstance(name, str):
        for spelling in (name_key, _without_separators):
            matches = [specialist for specialist in specialists if spelling(specialist) == spelling(name)]
            if len(matches) == 1:
                return matches[0]
    return None


def _without_separators(name: str) -> str:
    return re.sub(r"[\s_@-]", "", name_key(name))
