"""Reads the tool calls of a reply as the model meant them: also with a garbled name, or written out as text."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import orjson

from muster.loose_json import read_values
from muster.messages import ORCHESTRATION, Reply, ToolCallPart
from muster.models.reply import with_own_ids

# How model families open a call. A server whose parser has missed it passes this on as text.
_MARKUP = re.compile(
    r"""<(?:\w{1,12}:)?tool_(?:calls?|use)> | <function(?:=|_calls?>) | <(?:\w{1,12}:)?invoke[ >] | functools\[
      | \[TOOL_(?:CALLS|REQUEST)\] | <\|(?:python_tag|python_start|tool_call\w{0,20}|action_start|START_ACTION)\|?>
      | <｜(?:tool▁call|DSML) | (?:<\|\w{1,12}\|>\w{0,12}\ ?){1,4}to=functions\. | <start_function_call> | <TOOLCALL>
      | <tools>(?=\s*+\{) | ```tool_(?:code|call)""",
    re.X,
)
_JSON_CALL = re.compile(
    r"""^(?:```(?:json)?\s*+)?(?:\[\s*+)?\{\s*+"(?:name|type|tool|tool_name|function|arguments|parameters)"\s*+:""",
    re.M,
)
_PYTHON_CALL = re.compile(r"\s*+\[?(?P<name>[\w.-]{1,80})\(.*\)\]?\s*+", re.S)
_QUOTED_LINE = re.compile(r" {0,3}>| {4}|\t")
_PARAMETER = re.compile(
    r"""<[^<>]{0,12}parameter(?:=|\ name=")(?P<name>[^>"]{1,64})"?[^>]{0,40}>\n?
        (?P<value>(?:(?!<[^<>]{0,12}parameter[= ]).)*?)\n?</[^<>]{0,12}parameter>
      | <arg_key>(?P<key>[^<]{1,64})</arg_key>\s*+<arg_value>(?P<given>(?:(?!<arg_key>).)*?)</arg_value>""",
    re.S | re.X,
)
_END_OF_CALL = re.compile(r"""["'>\s]*+</[^<>]{0,12}(?:function|invoke|tool_call)>""")
_TAGS = re.compile(
    r"<[^<>]{0,60}>|\[/?[A-Z_]+\]|```\w*|to=|functions\.|\bjson\b|\bfunction\b|<[^<>\s]{0,30}(?: name=|=)"
)
_WORD = re.compile(r"[^\W_]")
_MAX_CALLS = 64
_MAX_CHARS = 200_000
"""Of markup that is parsed. A longer one is sent back to be made properly."""


def repair_tool_calls(reply: Reply, offered: Collection[str]) -> Reply:
    """A call that cannot be read whole keeps its text as its arguments. It then fails, and the model tries again."""
    message = reply.message
    if calls := message.tool_calls:
        if all(call.name in offered for call in calls):
            return reply
        parts = (
            replace(part, name=_name_among(part.name, offered)) if isinstance(part, ToolCallPart) else part
            for part in message.parts
        )
        return replace(reply, message=replace(message, parts=tuple(parts)))
    text = message.text
    if len(text) < _MAX_CHARS and (python := _PYTHON_CALL.fullmatch(text)) and python["name"] in offered:
        start, calls = 0, (ToolCallPart("", python["name"], text),)
    elif (marked := markup_in(text)) is not None:
        start, calls = marked, _marked_calls(text[marked:], offered, is_all=not text[:marked].strip())
    elif (bare := _first_unquoted(_JSON_CALL, text)) is not None:
        start, calls = bare, _bare_calls(text[bare:], offered, is_all=not text[:bare].strip())
    # The reader of dispatches knows a leader's own markup.
    if not calls or (ORCHESTRATION in offered and ORCHESTRATION in text[start:]):
        return reply
    message = message.with_text(text[:start].rstrip())
    return replace(reply, message=replace(message, parts=(*message.parts, *with_own_ids(calls))))


def markup_in(text: str) -> int | None:
    """Return where a model family's markup opens a call in `text`."""
    return _first_unquoted(_MARKUP, text)


def _first_unquoted(sign: re.Pattern[str], text: str) -> int | None:
    """A call inside code or a quotation is an example, or somebody else's."""
    for found in islice(sign.finditer(text), _MAX_CALLS):
        before = text[: found.start()]
        line = before.rpartition("\n")[2]
        is_in_code = before.count("```") % 2 or before.count("~~~") % 2 or line.count("`") % 2
        if not (is_in_code or (before.strip() and _QUOTED_LINE.match(line))):
            return found.start()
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


def _marked_calls(markup: str, offered: Collection[str], *, is_all: bool) -> tuple[ToolCallPart, ...]:
    names = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, offered))})(?![\w-])")
    for found in (_named_in_json(markup), _named_before_arguments(markup, names)) if len(markup) < _MAX_CHARS else ():
        with suppress(ValueError):
            if read := list(islice(found, _MAX_CALLS)):
                return tuple(ToolCallPart("", _name_among(name, offered), arguments) for name, arguments in read)
    # An answer that only speaks of the markup goes on in words, where a call goes on with a name or with JSON.
    head = _TAGS.sub("", markup[:300]).lstrip(' \n["')
    if is_all or head.startswith(("{", "print(")) or names.match(head):
        return (ToolCallPart("", named[0] if (named := names.search(markup)) else "", markup),)
    return ()


def _bare_calls(text: str, offered: Collection[str], *, is_all: bool) -> tuple[ToolCallPart, ...]:
    """JSON without markup may as well be the answer. After other words it is never run, as it may be an example."""
    with suppress(ValueError):
        read = list(islice(_named_in_json(text[:_MAX_CHARS], needs_arguments=True), _MAX_CALLS))
        if all(name in offered for name, _ in read) and (is_all or not text.startswith("`")):
            return tuple(
                ToolCallPart("", name, arguments if is_all else f"In the text: {arguments}") for name, arguments in read
            )
    return ()


def _named_in_json(markup: str, *, needs_arguments: bool = False) -> Iterator[tuple[str, str]]:
    """Read `{"name": ..., "arguments": ...}`, alone or in a list. Raises `ValueError` at anything else."""
    position = 0
    while (start := markup.find("{", position)) >= 0:
        _check_is_markup(markup[position:start])
        values, position = read_values(markup, start)
        for value in values:
            call = value.get("function", value) if isinstance(value, dict) else None
            if not (
                isinstance(call, dict)
                and isinstance(name := call.get("name") or call.get("tool_name") or call.get("tool"), str)
            ):
                raise ValueError
            given = [call[key] for key in ("arguments", "parameters", "args", "input") if key in call]
            if "description" in call or not (
                given or (len(call) == 1 and not needs_arguments)
            ):  # That describes a tool, or is data.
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
            if not _END_OF_CALL.match(markup, position):
                raise ValueError  # It is cut off, or has arguments in a form that we do not read.
        yield name[0], _as_text(arguments)
    _check_is_markup(markup[position:])


def _check_is_markup(between: str) -> None:
    """Words around a call make it a quotation, or follow a result that the model has made up."""
    if _WORD.search(_TAGS.sub("", between).replace("functools", "")):
        raise ValueError


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
