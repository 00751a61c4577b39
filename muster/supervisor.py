"""Reads a supervisor's plan, repairs it, and gives each task a worker."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from muster.agents.agent import Agent
from muster.loose_json import read_values
from muster.run.budget import RunLimits
from muster.runtime.task import Task, TaskPlan, find_cycle
from muster.validation import as_json, read_json, split_commas

CUT_OFF = "the plan is cut off or has no list of tasks, so the whole request is one task"

_FENCED = re.compile(r"```[\w-]{0,20}+(.*?)```", re.S)
_OPENING = re.compile(r"[\[{](?=\s*+[{\"'“\w])")
_MAX_OPENINGS = 20
_MAX_LOOSE_CHARS = 100_000
"""Of each part of a reply that is read the forgiving way, which is slow."""
_MAX_NAMES = 256
_MEANT_AS_JSON = re.compile(r"""["'](?:tasks?|description)["']\s*:""")
# A number is a marker only with its punctuation, and `2.5 tons` has none.
_MARKER = re.compile(r"(?:[-*+•]+(?:\s+|$)|\(?\d{1,3}(?:[.)](?!\d)|[、）])\s*)++")
_NOT_A_TASK = re.compile(r"```[\w-]*|\W*")
_MAX_TASKS = RunLimits().plan_tasks


def parse_plan(
    text: object,
    prompt: str,
    workers: Sequence[str],
    agent_for: Callable[[str], Agent | None],
    allow_dependency_fallback: bool = True,
    *,
    max_tasks: int = _MAX_TASKS,
) -> tuple[TaskPlan, dict[str, Any]]:
    """A plan that can be run, whatever `text` is, and `{format, notes}` with a note for each repair.

    Past `max_tasks` the rest is left out, and `dropped` says how many. Dependencies are always repaired, so
    `allow_dependency_fallback` changes nothing.
    """
    written = as_json(text).decode() if isinstance(text, dict | list) else str(text or "")
    entries = next(filter(None, map(_entries_in, _json_in(written))), None)
    notes: list[str] = []
    info: dict[str, Any] = {"format": "json" if entries else "lines", "notes": notes}
    if not entries and _MEANT_AS_JSON.search(written):
        # Its lines would be pieces of syntax, and each would be paid for as a task.
        notes.append(CUT_OFF)
        written = ""
    found = iter(entries or _lines_in(written))
    tasks = _tasks_of(list(itertools.islice(found, max_tasks)) or [(1, {"description": prompt})], notes)
    if dropped := sum(1 for _ in found):
        info["dropped"] = dropped
        notes.append(f"the plan has {max_tasks + dropped} tasks, and only the first {max_tasks} are run")
    _route(tasks, {name: _capabilities(agent_for(name)) for name in workers}, notes)
    _repair_dependencies(tasks, notes)
    return TaskPlan(tasks), info


def _json_in(text: str) -> Iterator[Any]:
    """Fenced blocks first, and then whatever opens like JSON anywhere in the text."""
    for part in (*(match[1] for match in itertools.islice(_FENCED.finditer(text), _MAX_OPENINGS)), text):
        for span in (part, part[part.find("{") : part.rfind("}") + 1]):
            with suppress(ValueError):
                yield read_json(span)
        start, end = part[:_MAX_LOOSE_CHARS], 0
        for opening in itertools.islice(_OPENING.finditer(start), _MAX_OPENINGS):
            if opening.start() >= end:
                with suppress(ValueError):
                    values, end = read_values(start, opening.start())
                    yield from values


def _entries_in(value: Any) -> list[tuple[int, dict[str, Any]]]:
    """Those that describe a task, each with its position."""
    listed = value = _decoded(value)
    if isinstance(value, dict):  # A model may wrap the plan, or give its list another name.
        wrapped = next(iter(value.values())) if len(value) == 1 else None
        listed = value.get("tasks") or (wrapped.get("tasks") if isinstance(wrapped, dict) else wrapped)
    listed = _decoded(listed)
    numbered = enumerate(listed if isinstance(listed, list) else (), 1)
    return [(position, entry) for position, entry in numbered if isinstance(entry, dict) and _description(entry)]


def _decoded(value: Any) -> Any:
    """Some models encode a plan, or its list, a second time."""
    with suppress(ValueError):
        return read_json(value) if isinstance(value, str) else value
    return value


def _lines_in(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = (line.strip() for line in text.splitlines())
    bare = (line[marker.end() :] if (marker := _MARKER.match(line)) else line for line in lines)
    return enumerate(({"description": line} for line in bare if not _NOT_A_TASK.fullmatch(line)), 1)


def _tasks_of(entries: Sequence[tuple[int, dict[str, Any]]], notes: list[str]) -> list[Task]:
    tasks: dict[str, Task] = {}
    for position, entry in entries:
        task_id = written = _text(entry.get("id")) or f"task_{position}"
        if written in tasks:
            task_id = next(new for number in itertools.count(1) if (new := f"{written}_r{number}") not in tasks)
            notes.append(f"task {task_id}: renamed, as the id {written!r} was taken")
        depends_on, capabilities = (_names(entry.get(key)) for key in ("depends_on", "required_capabilities"))
        tasks[task_id] = Task(task_id, _description(entry), _text(entry.get("agent")) or None, depends_on, capabilities)
    return list(tasks.values())


def _route(tasks: Sequence[Task], workers: dict[str, frozenset[str]], notes: list[str]) -> None:
    offered = frozenset[str]().union(*workers.values())
    in_any_case = {name.casefold(): name for name in workers}
    rotation = itertools.count()
    for task in tasks:
        lacking = [each for each in task.required_capabilities if each not in offered]
        notes += (f"task {task.id}: dropped the capability {each!r}, which no worker has" for each in lacking)
        task.required_capabilities = [each for each in task.required_capabilities if each in offered]
        named = task.agent
        if named not in workers:
            task.agent = in_any_case.get((named or "").casefold())
        if task.agent is None and workers:
            able = [name for name, has in workers.items() if has.issuperset(task.required_capabilities)] or [*workers]
            task.agent = able[next(rotation) % len(able)]
        if named and named != task.agent:
            notes.append(f"task {task.id}: the unknown agent {named!r} was replaced by {task.agent!r}")


def _repair_dependencies(tasks: Sequence[Task], notes: list[str]) -> None:
    for task in tasks:
        others = {other.id for other in tasks} - {task.id}
        wrong = {each: "self" if each == task.id else "unknown" for each in task.depends_on if each not in others}
        notes += (f"task {task.id}: dropped the {kind} dependency {each!r}" for each, kind in wrong.items())
        task.depends_on = [each for each in task.depends_on if each not in wrong]
    if cycle := find_cycle(tasks):
        notes.append(f"the cycle {' -> '.join(cycle)} was broken by dropping all dependencies")
        for task in tasks:
            task.depends_on = []


def _capabilities(agent: Agent | None) -> frozenset[str]:
    return frozenset(agent.capabilities if agent else ())


def _description(entry: dict[str, Any]) -> str:
    return _text(entry.get("description")) or _text(entry.get("task"))


def _text(value: object) -> str:
    return "" if value is None else str(value).strip()


def _names(value: object) -> list[str]:
    """From a list, a lone value, or text with commas."""
    listed = split_commas(value)
    return list(dict.fromkeys(filter(None, map(_text, listed[:_MAX_NAMES] if isinstance(listed, list) else [listed]))))
