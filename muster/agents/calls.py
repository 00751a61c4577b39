"""Reads the tool calls of a reply as the model meant them: also with a garbled name, or written out as text."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import orjson

from muster.loose_json import read_values
from muster.messages import ORCHESTRATION, Reply, ToolCall
from muster.models.reply import with_own_ids

# How model families open a call. A server whose parser has missed it passes this on as text.
_MARKUP = re.compile(
    r"""<(?:\w+:)?tool_(?:calls?|use)> | <function[=_] | <(?:\w+:)?invoke\ name | \[TOOL_CALLS\] | functools\[
      | <\|(?:python_tag|python_start|tool_call\w*|action_start|START_ACTION)\|?> | <｜(?:tool▁call|DSML)
      | (?:<\|\w+\|>\w*\ ?)+to=functions\. | <start_function_call> | <TOOLCALL> | ```tool_(?:code|call)""",
    re.X,
)
_ONLY_JSON = re.compile(r"""\s*+(?:```(?:json)?\s*+)?(?=(?:\[\s*+)?\{\s*+"(?:name|type|tool|function)"\s*+:)""")
_PARAMETER = re.compile(
    r"""<[^<>]{0,12}parameter(?:=|\ name=")(?P<name>[^>"]{1,64})"?[^>]{0,40}>\n?(?P<value>.*?)\n?</[^<>]{0,12}parameter>
      | <arg_key>(?P<key>[^<]{1,64})</arg_key>\s*+<arg_value>(?P<given>.*?)</arg_value>""",
    re.S | re.X,
)
_TAGS = re.compile(
    r"<[^<>]{0,60}>|\[/?[A-Z_]+\]|```\w*|to=|functions\.|\bjson\b|\bfunction\b|<[^<>\s]{0,30}(?: name=|=)"
)
_WORD = re.compile(r"[^\W\d_]")
_MAX_CALLS = 64
_MAX_CHARS = 200_000
"""Of markup that is parsed. A longer one is sent back to be made properly."""


def as_meant(reply: Reply, offered: Collection[str]) -> Reply:
    """A call that cannot be read whole keeps its text as its arguments. It then fails, and the model tries again."""
    message = reply.message
    if calls := message.tool_calls:
        if all(call.name in offered for call in calls):
            return reply
        parts = (
            replace(part, name=_name_among(part.name, offered)) if isinstance(part, ToolCall) else part
            for part in message.parts
        )
        return replace(reply, message=replace(message, parts=tuple(parts)))
    start = markup_in(text := message.text)
    if start is None:
        start = 0 if _ONLY_JSON.match(text) else None
    # The reader of dispatches knows a leader's own markup.
    if start is None or (ORCHESTRATION in offered and ORCHESTRATION in text[start:]):
        return reply
    if not (calls := tuple(with_own_ids(_calls_in(text[start:], offered, is_all=not text[:start].strip())))):
        return reply
    message = message.with_text(text[:start].rstrip())
    return replace(reply, message=replace(message, parts=(*message.parts, *calls)))


def markup_in(text: str) -> int | None:
    """Return where a call opens in `text`. One inside code is an example."""
    for sign in islice(_MARKUP.finditer(text), _MAX_CALLS):
        before = text[: sign.start()]
        if not (before.count("```") % 2 or before.rpartition("\n")[2].count("`") % 2):
            return sign.start()
    return None


def _name_among(written: str, offered: Collection[str]) -> str:
    """Return the one offered name that `written` can mean, or else `written`."""
    if written in offered:
        return written
    bare = re.sub(r"^(functions?|tools?|default_api)[.:]|<\|.*|:\d+$|\(\)$", "", written.strip())
    whole = [name for name in offered if _plain(name) == _plain(bare)]
    alike = whole or [name for name in offered if _plain(name.partition("__")[2]) == _plain(bare)]
    return alike[0] if len(alike) == 1 and _plain(bare) else written


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_").lower()


def _calls_in(markup: str, offered: Collection[str], *, is_all: bool) -> list[ToolCall]:
    is_marked = bool(_MARKUP.match(markup))
    names = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, offered))})(?![\w-])")
    for found in (_named_in_json(markup), _named_before_arguments(markup, names)) if len(markup) < _MAX_CHARS else ():
        with suppress(ValueError):
            read = [(_name_among(name, offered), arguments) for name, arguments in islice(found, _MAX_CALLS)]
            # Without markup, JSON is a call only where it names a tool. It may as well be the answer.
            if read and (is_marked or all(name in offered for name, _ in read)):
                return [ToolCall("", name, arguments) for name, arguments in read]
        if not is_marked:
            return []
    named = names.search(markup)
    return [ToolCall("", named[0] if named else "", markup)] if is_marked and (named or is_all) else []


def _named_in_json(markup: str) -> Iterator[tuple[str, str]]:
    """Read `{"name": ..., "arguments": ...}`, alone or in a list. Raises `ValueError` at anything else."""
    position = 0
    while (start := markup.find("{", position)) >= 0:
        _check_is_markup(markup[position:start])
        values, position = read_values(markup, start)
        for value in values:
            call = value.get("function", value) if isinstance(value, dict) else None
            if not (isinstance(call, dict) and isinstance(name := call.get("name") or call.get("tool_name"), str)):
                raise ValueError
            given = [call[key] for key in ("arguments", "parameters", "args", "input") if key in call]
            if "description" in call or not (given or len(call) == 1):  # That describes a tool, or is data.
                raise ValueError
            yield name, _as_text(given[0] if given else {})
    _check_is_markup(markup[position:])


def _named_before_arguments(markup: str, names: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Read a tool's name, followed by JSON or by a tag for each argument."""
    position = 0
    while name := names.search(markup, position):
        _check_is_markup(re.sub(r"commentary|assistant|analysis", "", markup[position : name.start()]))
        position, arguments = name.end(), dict[str, Any]()
        # What closes the tag that holds the name, and whatever tags stand before the arguments.
        gap = re.compile(r"""["':>\d\s]*+(?:(?:<\|\w+\|>|\[ARGS\]|<｜tool▁sep｜>|```|json)\s*+)*+""")
        if (between := gap.match(markup, position)) and markup.startswith("{", between.end()):
            [arguments, *_], position = read_values(markup, between.end())
        else:
            while (between := gap.match(markup, position)) and (given := _PARAMETER.match(markup, between.end())):
                arguments[given["name"] or given["key"]] = given["given"] if given["value"] is None else given["value"]
                position = given.end()
            if not re.match(r"""["'>\s]*+</""", markup[position : position + 100]):
                raise ValueError  # It is cut off, or has arguments in a form that we do not read.
        yield name[0], _as_text(arguments)
    _check_is_markup(markup[position:])


def _check_is_markup(between: str) -> None:
    """Words around a call make it a quotation, or follow a result that the model has made up."""
    if _WORD.search(_TAGS.sub("", between).replace("functools", "")):
        raise ValueError


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
