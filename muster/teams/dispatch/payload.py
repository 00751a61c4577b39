"""The one payload that a leader is taught, and the other shapes in which models give it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from muster.exceptions import DSMAError
from muster.loose_json import read_values
from muster.messages import ORCHESTRATION, Tool
from muster.plain_json import MAX_DEPTH
from muster.validation import name_key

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


class MalformedDispatch(BadDispatch):
    def __init__(self) -> None:
        super().__init__("the list was cut off, or is not JSON")


_AGENT_KEYS = ("agent", "agent_name", "specialist", "assignee", "name", "to")
_TASK_KEYS = ("task", "message", "new_message", "instruction", "instructions", "prompt", "description", "content")
_MATERIAL_KEYS = ("context", "details", "input")
"""What a task may refer to, and is no use without."""
_WRAPPER_KEYS = ("dispatches", "dispatch", "tasks", "arguments", "parameters")
_PLAN_NAMES = (*_WRAPPER_KEYS, "plan", "steps", "assignments")
_PLANNING_KEYS = ("id", "priority", "depends_on")
_SCHEMA_KEYS = {"description", "value", "type", "title"}


def entries_of_all(plans: Sequence[Any], depth: int = 0) -> list[Any]:
    """The entries of `plans`, out of whatever they came wrapped in."""
    return [entry for plan in plans for entry in _entries(plan, depth + 1)]


def _entries(plan: Any, depth: int) -> list[Any]:
    if depth > MAX_DEPTH:  # JSON inside a string can nest anew.
        raise MalformedDispatch
    if isinstance(plan, str):
        try:
            values, end = read_values(plan, 0)
        except ValueError:
            raise MalformedDispatch from None
        if plan[end:].strip("}] \n"):
            raise MalformedDispatch
        return entries_of_all(values, depth)
    if isinstance(plan, dict):
        fields = _fields(plan)
        is_entry = "dispatches" not in fields and None not in parts_of(plan)
        wrapper = None if is_entry else next((key for key in _WRAPPER_KEYS if key in fields), None)
        return [plan] if wrapper is None else _entries(fields[wrapper], depth + 1)
    if not isinstance(plan, list):
        return [plan]
    if len(plan) == 2 and all(isinstance(part, str) for part in plan) and not plan[0].lstrip().startswith("{"):
        return [plan]
    return entries_of_all(plan, depth)


def is_only_a_plan(value: Any, also: Sequence[str] = ()) -> bool:
    """Whether JSON holds agents and their tasks, and nothing else. `also` are further keys that an entry may have."""
    if isinstance(value, list):
        return all(is_only_a_plan(each, also) for each in value)
    fields = _fields(value)
    if "dispatches" in fields:  # That key marks a plan, whatever stands beside it.
        return True
    if len(fields) == 1 and (name := next(iter(fields))) in _PLAN_NAMES:
        # Its name says that these are tasks, so they may also be numbered and ordered.
        return is_only_a_plan(fields[name], _PLANNING_KEYS)
    used = (next((key for key in keys if key in fields), None) for keys in (_AGENT_KEYS, _TASK_KEYS))
    return fields.keys() <= {*used, *_MATERIAL_KEYS, *also}


def parts_of(entry: Any) -> tuple[Any, Any]:
    """An entry's agent and task, each None where it has none."""
    if isinstance(entry, list):
        return entry[0], entry[1]
    fields = _fields(entry)
    agent, task = (next((fields[key] for key in keys if key in fields), None) for keys in (_AGENT_KEYS, _TASK_KEYS))
    return _unwrapped(agent), _unwrapped(task)


def _fields(entry: Any) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}


def _unwrapped(value: Any) -> Any:
    """Some models fill in a parameter's schema instead of giving its value."""
    if isinstance(value, dict) and value.keys() <= _SCHEMA_KEYS and value.keys() & {"value", "description"}:
        return value.get("value", value.get("description"))
    return value


def dispatch_of(entry: Any, specialists: Sequence[str]) -> Dispatch:
    name, task = parts_of(entry)
    if not isinstance(name, str):
        raise BadDispatch("an entry names no agent")
    if (agent := specialist_named(name, specialists)) is None:
        raise BadDispatch(f"{name[:80]!r} is not a specialist of this team")
    if task and isinstance(task, dict | list):
        try:
            task = orjson.dumps(task).decode()
        except orjson.JSONEncodeError:  # A remote upstream's tool call may be nested more deeply than can be written.
            raise MalformedDispatch from None
    if not (isinstance(task, str) and task.strip()):
        raise BadDispatch(f"the task for {agent!r} is empty")
    material = [text for key in _MATERIAL_KEYS if isinstance(text := _fields(entry).get(key), str) and text.strip()]
    return Dispatch(agent, "\n\n".join([task.strip(), *material]))


def specialist_named(name: Any, specialists: Sequence[str]) -> str | None:
    """The one specialist that `name` can mean."""
    if not isinstance(name, str):
        return None
    exact, loose = _spellings(tuple(specialists))
    return exact.get(name_key(name)) or loose.get(_without_separators(name))


@lru_cache(maxsize=64)
def _spellings(specialists: tuple[str, ...]) -> list[dict[str, str | None]]:
    """The specialists by each way of spelling them. None where two are spelt alike."""
    indexes: list[dict[str, str | None]] = [{}, {}]
    for index, spelling in zip(indexes, (name_key, _without_separators), strict=True):
        for specialist in specialists:
            key = spelling(specialist)
            index[key] = None if key in index else specialist
    return indexes


def _without_separators(name: str) -> str:
    return re.sub(r"[\s_@-]", "", name_key(name))
