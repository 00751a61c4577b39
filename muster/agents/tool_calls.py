"""Reads a reply's tool calls, repairing malformed ones, and makes each: approved where it must be, and recorded."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import orjson

from muster import telemetry
from muster.files.reading import FileError
from muster.files.store import File, numbered_names
from muster.loose_json import read_values
from muster.messages import ASK_USER, INTERRUPTED_CALL, ORCHESTRATION, Attachment, Reply, Tool, ToolCallPart
from muster.models.reply import with_own_ids
from muster.run.journal import ToolIntent
from muster.run.turn import Turn
from muster.run.views import ClientTool
from muster.tools.toolbox import AvailableTool, Dialog, InputNeeded, Toolbox, ToolContext, ToolFailed, ToolOutput
from muster.validation import as_json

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

OVERTAKEN = "This call was not made: the user has added a message since. Read that, and decide again."
_CANNOT_WAIT = (
    "This call was not made: it needs a person's approval, and nobody can be asked here. "
    "Say so in your answer. A run of /api/multi-agent/runs can wait for one."
)
_MAX_OPTIONS = 20
_MAX_FILES = 20
"""Of one result."""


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


async def _ask_user(arguments: dict[str, Any], _context: ToolContext, dialog: Dialog) -> str:
    question, options = arguments.get("question"), arguments.get("options") or []
    if not (isinstance(question, str) and question.strip() and isinstance(options, list)):
        raise ToolFailed("Give `question` as text, and any `options` as a list.")
    shown = [each if isinstance(each, str) else as_json(each).decode() for each in options[:_MAX_OPTIONS]]
    answer = await dialog.ask("", question.strip(), shown)
    return (
        "The user declines to answer. Go on without, and say so." if answer is None else f"The user answers: {answer}"
    )


ASKING_THE_USER = AvailableTool(
    Tool(
        ASK_USER,
        "Ask the user one question, and wait for the answer. Use it only for what you need and cannot find out.",
        {
            "type": "object",
            "properties": {
                "question": {"type": "string", "description": "Complete in itself, in the user's language."},
                "options": {"type": "array", "items": {"type": "string"}, "description": "Likely answers, if any."},
            },
            "required": ["question"],
        },
    ),
    _ask_user,
    only_asks=True,
)


def client_tool(tool: ClientTool) -> AvailableTool:
    described = Tool(tool.name, tool.description, tool.parameters)
    return AvailableTool(
        described, lambda arguments, _, dialog: dialog.call_client(tool.name, arguments), only_asks=True
    )


class ToolUse(Dialog):
    """The call at `place` in a turn's latest reply."""

    def __init__(self, turn: Turn, reply: Reply, place: int) -> None:
        self._turn, self._place, self._call = turn, place, reply.message.tool_calls[place]
        self._id = f"{reply.message.id}-{place}"
        """That of its result. A reply keeps its id in every attempt and retry, so this is the idempotency key too."""
        self.is_open = "question" in turn.run.waits_for
        self.progress = str(turn.tool_step(place, "progress") or "")

    @property
    def was_interrupted(self) -> bool:
        """Whether an earlier attempt had it in flight."""
        return self._turn.tool_step(self._place, "intent") is not None and not self.progress

    @property
    def was_approved(self) -> bool:
        decided = self._turn.run.journal.state.received.get(self._id)
        return decided is not None and decided.decision == "approve"

    async def make(self, offer: AvailableTool, toolbox: Toolbox) -> ToolOutput:
        """Raises `ToolFailed`, or `InputNeeded` while it waits for a person."""
        turn, run, call = self._turn, self._turn.run, self._call
        requests = run.journal.state.requests
        has_begun = turn.tool_step(self._place, "intent") or any(each.startswith(f"{self._id}-") for each in requests)
        if turn.is_outdated and not has_begun:
            raise ToolFailed(OVERTAKEN)
        arguments, preface = offer.arguments_of(call), ""
        if offer.needs_approval or self._id in requests:
            arguments, preface = self._approved(offer, arguments)
            call = replace(call, arguments=as_json(arguments).decode())

        turn.tool_started(self._id, call)
        if not offer.only_asks:
            await turn.put_tool_step(self._place, "intent", ToolIntent(self._id, call.name, call.arguments))
            # That write has brought in every message that was accepted before it.
            if turn.is_outdated and not has_begun:
                raise ToolFailed(OVERTAKEN)
        context = ToolContext(run.caller, turn.spec.agent, run.id, run.metadata, self._id)
        try:
            with telemetry.tool_span(call.name, call.id):
                output = await self._with_files_kept(await toolbox.call(offer, arguments, context, self))
        except ToolFailed as failure:
            raise ToolFailed(f"{preface}{failure}") from None
        return replace(output, text=preface + output.text)

    async def ask(self, key: str, question: str, options: Sequence[str] = (), *, holding: bool = False) -> str | None:
        request_id = f"{self._id}-{hashlib.sha256(as_json([key, question])).hexdigest()[:8]}"
        while True:
            try:
                return self._turn.ask(request_id, kind="question", question=question, options=list(options)).answer
            except InputNeeded:
                if not holding:
                    raise
            await self._turn.run.wait_for_input(self._turn, [request_id], in_memory=True)

    async def call_client(self, tool: str, arguments: dict[str, Any]) -> str:
        decided = self._turn.ask(f"{self._id}-client", kind="client_tool", tool=tool, arguments=arguments)
        if decided.result is None:
            raise ToolFailed(f"The client did not make this call. {decided.feedback or ''}".strip())
        return decided.result

    async def note(self, progress: str) -> None:
        await self._turn.put_tool_step(self._place, "progress", progress)

    def _approved(self, offer: AvailableTool, arguments: dict[str, Any]) -> tuple[dict[str, Any], str]:
        """Return the arguments that a person has approved, and what the model must know of that decision."""
        turn, tool = self._turn, offer.tool
        if "tool" not in turn.run.waits_for:
            turn.warnings.append(f"{turn.spec.agent} could not call {tool.name}, as nobody can approve that here.")
            raise ToolFailed(_CANNOT_WAIT)
        if turn.is_outdated and self._id not in turn.run.journal.state.received:  # It was begun before a retry.
            raise ToolFailed(INTERRUPTED_CALL if self.was_interrupted else OVERTAKEN)
        about = {"tool": tool.name, "parameters": tool.parameters, "approver_role": offer.approver_role}
        decided = turn.ask(self._id, kind="tool", arguments=arguments, **about)
        if decided.decision == "withdraw":
            raise ToolFailed(OVERTAKEN)
        feedback = f" They say: {decided.feedback}" if decided.feedback else ""
        if decided.decision != "approve" or decided.arguments is None:
            raise ToolFailed(
                f"This call was not made: a person has rejected it. Do not try it again as it is.{feedback}"
            )
        if decided.arguments != arguments:
            edited = as_json(decided.arguments).decode()
            return (
                decided.arguments,
                f"[A person changed the arguments, so this call was made with {edited}.{feedback}]\n",
            )
        return decided.arguments, f"[A person approved this call.{feedback}]\n" if feedback else ""

    async def _with_files_kept(self, output: ToolOutput) -> ToolOutput:
        if not output.files:
            return output
        turn, lines, attachments = self._turn, [output.text], list(output.attachments)
        store = turn.run.files
        for number, file in enumerate(islice(output.files, _MAX_FILES)):
            # A tool names all its images alike, and none should replace another.
            taken = store.by_name()
            name = next(name for name in numbered_names(file.name) if name not in taken)
            try:
                kept = await store.add(f"{self._id}/{number}", File(name, file.content), turn.spec.agent)
            except FileError as error:
                lines.append(f"[The tool returned a file, which could not be kept. {error}]")
                turn.warnings.append(f"A file from {self._call.name} was not kept. {error}")
            else:
                lines.append(
                    f"[The tool returned the file {as_json(kept.name).decode()}. {kept.warning or ''}".strip() + "]"
                )
                attachments.append(Attachment(kept.id, is_new=True))
        if output.files[_MAX_FILES:]:
            turn.warnings.append(f"Only the first {_MAX_FILES} files from a call of {self._call.name} were kept.")
        return ToolOutput("\n".join(lines).strip(), attachments=attachments)
