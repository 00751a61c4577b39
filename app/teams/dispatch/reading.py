"""Finds the plans in a leader's messages: in its tool calls, and wherever it wrote them into its text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from app.teams.dispatch.loose_json import read_values
from app.teams.dispatch.payload import (
    ORCHESTRATION,
    BadDispatch,
    Dispatch,
    Garbled,
    dispatch_of,
    entries_of,
    parts_of,
    specialist_named,
)
from app.upstream.messages import ThreadMessage, text_of
from muster.models.thinking import split_thinking

_MAX_FALSE_STARTS = 50
"""Each costs a read, so after this many in one message only marked plans are looked for."""

_VALUE = r"""(?=["']?(?:\{|\[\s*+(?:[\[\]{"']|\Z)))"""
_FENCE = r"(?:```|~~~)[ ]?"
# What chat templates and Markdown put between a tool's name and its arguments.
_MARKUP = r"""(?:\s++|[`"'*>:,(=]|<[^<>]{0,80}>|json|dispatches|arguments|parameters){0,30}?"""
_SIGNS = re.compile(
    rf"""(?P<thinking><think>(?:(?!</?think>).)*+</think>)
      | (?P<tagged>(?:{_FENCE})?{ORCHESTRATION}{_MARKUP}{_VALUE})
      | (?P<garbled>{_FENCE}{ORCHESTRATION})
      | (?P<keyed>(?:["'“]|[{{,]\s*+)dispatches["'”]?\s*+[:：]\s*+(?:{_VALUE}|\Z))
      | (?P<unmarked>(?=(?:\[\s*+)?\{{\s*+["']?(?:agent|agent_name|task)["']?\s*+:|\[\s*+\[\s*+["']))""",
    re.S | re.X,
)
_CALL_BEGUN = re.compile(
    rf"""(?:"name":\s?"|\ name="|<function=|<tool_call>\s?){ORCHESTRATION}|^{ORCHESTRATION}[ :]*$""", re.M
)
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
    entries = [entry for plan in plans for entry in entries_of(plan)]
    if len(entries) > limit:
        raise BadDispatch(f"a list holds at most {limit} tasks, and yours held {len(entries)}")
    if plans and not entries and not _WORD.search(prose):
        raise BadDispatch("you gave neither a task nor an answer")
    return list(dict.fromkeys(dispatch_of(entry, specialists) for entry in entries))


def _plans_in(text: str, specialists: Sequence[str]) -> tuple[list[Any], str]:
    """The plans written into `text`, and what it says beside them. An answer may hold JSON of its own."""
    plans: list[Any] = []
    unmarked: list[Any] = []
    prose: list[str] = []
    position = prose_from = false_starts = 0
    while sign := _SIGNS.search(text, position):
        kind, position = sign.lastgroup, sign.end() + 1
        if kind == "unmarked" and false_starts > _MAX_FALSE_STARTS:
            continue
        values, end = _behind(sign, specialists)
        if kind == "unmarked" and _looks_like_entries(values):
            unmarked += values
        elif kind in ("thinking", "tagged") or (kind == "keyed" and _could_be_ours(values)):
            plans += values
        else:
            false_starts += 1
            continue
        prose.append(text[prose_from : sign.start()])
        position = prose_from = end
    if any(specialist_named(parts_of(entry)[0], specialists) for value in unmarked for entry in entries_of(value)):
        plans += unmarked
    beside = "".join([*prose, text[prose_from:]])
    if not plans and _CALL_BEGUN.search(beside):
        raise Garbled
    return plans, beside


def _behind(sign: re.Match[str], specialists: Sequence[str]) -> tuple[list[Any], int]:
    """The values that follow a sign, and where they end. Raises where they were meant for us and cannot be read."""
    text, start = sign.string, sign.end()
    if sign.lastgroup == "thinking":
        return [], start
    if sign.lastgroup != "garbled":
        with suppress(ValueError):
            return read_values(text, start)
    if sign.lastgroup == "unmarked" and not any(name in text[start : start + 200] for name in specialists):
        return [], start
    raise Garbled


def _could_be_ours(values: list[Any]) -> bool:
    entries = [entry for value in values for entry in entries_of(value)]
    return not entries or any(parts_of(entry) != (None, None) for entry in entries)


def _looks_like_entries(values: list[Any]) -> bool:
    """Pairs, or objects with a task and one other field."""
    try:
        entries = [entry for value in values for entry in entries_of(value)]
    except Garbled:
        return False
    return any(isinstance(e, list) or (isinstance(e, dict) and len(e) == 2 and "task" in e) for e in entries)
