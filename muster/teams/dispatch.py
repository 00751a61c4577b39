"""Reads the tasks that a leader hands out. A doubtful plan never runs in part, and never passes as an answer."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import orjson

from muster.exceptions import DSMAError
from muster.loose_json import read_values
from muster.messages import ORCHESTRATION, Tool
from muster.models.reply import TAGS, split_thinking
from muster.teams.messages import ThreadMessage, calls_of, text_of
from muster.validation import MAX_DEPTH, name_key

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

_MAX_FALSE_STARTS = 50
"""Each costs a read, so after this many in one message only marked plans are looked for."""
_MAX_CHARS_REREAD = 100_000
"""A false start may read to the end of its message, so a long message is allowed fewer."""

_TAG = "agent[_-]orchestration"
_VALUE = r"""(?=["']?(?:\{|\[\s*+(?:[\[\]{"']|\Z)))"""
_FENCE = r"(?:```|~~~)[ ]?"
# What chat templates and Markdown put between a tool's name and its arguments.
_MARKUP = r"""(?:\s++|[`"'*>:,(=]|<[^<>]{0,80}>|json|dispatches|arguments|parameters){0,30}?"""
_ENTRY = r"""(?:\[\s*+)?\{(?:[^{}]{0,200}?,)??\s*+["']?(?:agent|agent_name|specialist|assignee|task)["']?\s*+:"""
_THOUGHT = "|".join(
    rf"{opening}(?:(?!{opening}|{closing}).)*+{closing}"
    for opening, closing in (map(re.escape, pair) for pair in TAGS.items())
)
_SIGNS = re.compile(
    rf"""(?P<thinking>{_THOUGHT})
      | (?P<tagged>(?:{_FENCE})?{_TAG}{_MARKUP}{_VALUE})
      | (?P<garbled>{_FENCE}{_TAG})
      | (?P<keyed>(?:["'“]|[{{,]\s*+)dispatches["'”]?\s*+[:：]\s*+(?:{_VALUE}|\Z))
      | (?P<unmarked>(?={_ENTRY}))""",
    re.S | re.X | re.I,
)
_CALL_BEGUN = re.compile(
    rf"""(?:"name":\s?"|\ name="|<function=|<tool_call>\s?|<){_TAG} | {_TAG}\( | ^{_TAG}[ :]*$
      | ^dispatches:\s+-\ (?:agent|task)""",
    re.M | re.X | re.I,
)
_ONLY_PAIRS = re.compile(rf"""\s*+(?:{_FENCE}(?:json)?\s*+)?(?=\[\s*+\[\s*+["'])""")
_OPENS_JSON = re.compile(r"""[\[{](?=\s*+(?:[\[{"']|\w++\s*+:))""")
_OPENINGS = (f"```{ORCHESTRATION}", '{"dispatches"')
_CUT_OPENINGS = tuple(opening[:length] for opening in _OPENINGS for length in range(4, len(opening) + 1))
_REPORT_KEYS = {"result", "status", "output", "expected_output"}
_WORD = re.compile(r"(?!json\b)\b\w")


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


def read_dispatches(
    messages: Sequence[ThreadMessage], specialists: Sequence[str], limit: int, *, marked: bool = False
) -> list[Dispatch]:
    """The dispatches in a leader's messages of one turn, less repeats. Empty means that it has answered.

    With `marked`, JSON counts only under our tag or the key `dispatches`.
    """
    plans: list[Any] = []
    prose = ""
    for message in messages:
        if message["type"] == "ai":
            written, beside = _plans_in(split_thinking(text_of(message))[0], specialists, marked)
            plans += [*written, *(call["args"] for call in calls_of(message) if call["name"] == ORCHESTRATION)]
            prose += beside
    entries = entries_of_all(plans)
    if len(entries) > limit:
        raise BadDispatch(f"a list holds at most {limit} tasks, and yours held {len(entries)}")
    if plans and not entries and not _WORD.search(prose):
        raise BadDispatch("you gave neither a task nor an answer")
    return list(dict.fromkeys(dispatch_of(entry, specialists) for entry in entries))


def _plans_in(text: str, specialists: Sequence[str], marked: bool) -> tuple[list[Any], str]:
    """The plans written into `text`, and what it says beside them. An answer may hold JSON of its own."""
    if not marked and (pairs := _bare_pairs(text, specialists)):
        return pairs, ""
    plans: list[Any] = []
    unmarked: list[Any] = []
    prose: list[str] = []
    position = prose_from = searched_to = false_starts = 0
    patience = min(_MAX_FALSE_STARTS, _MAX_CHARS_REREAD // (len(text) + 1))
    while sign := _SIGNS.search(text, position):
        kind, position = sign.lastgroup, sign.end() + 1
        if kind == "unmarked" and (marked or false_starts > patience):
            continue
        values, end = _behind(sign, specialists)
        if kind == "unmarked" and _look_like_entries(values):
            whole, whole_end = _enclosing(text, searched_to, sign.start()) or (values, end)
            if not is_only_a_plan(whole):
                # It is data, such as a ticket that names its agent, and so part of the answer.
                position = searched_to = whole_end
                false_starts += 1
                continue
            unmarked += values
        elif kind in ("thinking", "tagged") or (kind == "keyed" and _could_be_ours(values, specialists)):
            plans += values
        else:
            false_starts += 1
            continue
        prose.append(text[prose_from : sign.start()])
        position = prose_from = searched_to = end
    prose.append(text[prose_from:])
    beside = "".join(prose)

    if _names_specialist(unmarked, specialists):
        if not plans and _WORD.search(prose[0]) and _WORD.search(prose[-1]):
            raise BadDispatch("it is unclear whether the JSON amid your text is a task or a quotation")
        plans += unmarked
    elif unmarked and not _WORD.search(beside):
        plans += unmarked
    if beside.endswith(_CUT_OPENINGS) or (not plans and _CALL_BEGUN.search(beside)):
        raise MalformedDispatch
    return plans, beside


def _bare_pairs(text: str, specialists: Sequence[str]) -> list[Any]:
    """Pairs without our tag count only as a whole message: beside any text they may as well be a table."""
    if opening := _ONLY_PAIRS.match(text):
        with suppress(ValueError, MalformedDispatch):
            values, end = read_values(text, opening.end())
            if _names_specialist(values, specialists) and not _WORD.search(text, end):
                return values
    return []


def _behind(sign: re.Match[str], specialists: Sequence[str]) -> tuple[list[Any], int]:
    """The values that follow a sign, and where they end. Raises where they were meant for us and cannot be read."""
    text, start = sign.string, sign.end()
    if sign.lastgroup == "thinking":
        return [], start
    if sign.lastgroup != "garbled":
        with suppress(ValueError):
            return read_values(text, start)
    nearby = text[start : start + 300].lower()
    if sign.lastgroup == "unmarked" and not any(name.lower() in nearby for name in specialists):
        return [], start
    raise MalformedDispatch


def _enclosing(text: str, start: int, inner: int) -> tuple[list[Any], int] | None:
    """Return the outermost JSON that opens in `text[start:inner]` and is still open at `inner`, and where it ends."""
    for opening in islice(_OPENS_JSON.finditer(text, start, inner + 1), _MAX_FALSE_STARTS):
        if start <= opening.start() < inner:
            with suppress(ValueError):
                values, start = read_values(text, opening.start())
                if start > inner:
                    return values, start
    return None


def _could_be_ours(values: list[Any], specialists: Sequence[str]) -> bool:
    entries = entries_of_all(values)
    keys = [key for entry in entries if isinstance(entry, dict) for key in entry]
    return (
        not entries
        or any(parts_of(entry) != (None, None) for entry in entries)
        or any(specialist_named(key, specialists) for key in keys)
    )


def _look_like_entries(values: list[Any]) -> bool:
    """Objects with an agent and a task, which do not report on work that is done."""
    try:
        objects = [entry for entry in entries_of_all(values) if isinstance(entry, dict)]
    except MalformedDispatch:
        return False
    return any(None not in parts_of(entry) and _REPORT_KEYS.isdisjoint(entry) for entry in objects)


def _names_specialist(values: list[Any], specialists: Sequence[str]) -> bool:
    return any(specialist_named(parts_of(entry)[0], specialists) for entry in entries_of_all(values))
