"""Finds the plans in a leader's messages: in its tool calls, and wherever it wrote them into its text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from muster.loose_json import read_values
from muster.messages import ORCHESTRATION
from muster.models.thinking import TAGS, split_thinking
from muster.teams.dispatch.payload import (
    BadDispatch,
    Dispatch,
    MalformedDispatch,
    dispatch_of,
    entries_of_all,
    is_only_a_plan,
    parts_of,
    specialist_named,
)
from muster.teams.messages import ThreadMessage, calls_of, text_of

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
