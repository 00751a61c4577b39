"""The tools of one turn, Python functions among them: their schemas, and how a call is made within its limits."""

import asyncio
import functools
import hashlib
import inspect
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, cast, runtime_checkable

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from muster.concurrency import call_either
from muster.exceptions import BudgetExceeded, ConfigError, DSMAError
from muster.files.store import File
from muster.messages import Attachment, Tool, ToolCallPart
from muster.security import Role, without_secrets
from muster.tools.config import ToolLimits
from muster.validation import MAX_DEPTH, as_json, problem_text, read_models_json, without_surrogates

_BRANCHES = ("anyOf", "oneOf", "allOf")
_TYPES: dict[str, type | tuple[type, ...]] = {
    "array": list,
    "object": dict,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
    "null": type(None),
}


_MAX_NAME = 64


def portable_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """OpenAI and Anthropic want a plain object with `properties` at the top, and OpenAI `items` for each array."""
    properties: dict[str, Any] = {}
    for branch in reversed(list(_alternatives(schema, schema))):
        properties |= _dict(branch.get("properties"))
    plain = {key: value for key, value in schema.items() if key not in (*_BRANCHES, "enum", "not", "$ref")}
    always = _alternatives(schema, schema, ("allOf",))
    if required := [name for each in always for name in _listed(each.get("required")) if isinstance(name, str)]:
        plain["required"] = list(dict.fromkeys(required))
    return _dict(_with_items(plain | {"type": "object", "properties": properties}, 0))


def coerce_arguments(value: Any, schema: Any, root: Mapping[str, Any] | None = None, depth: int = 0) -> Any:
    """Return `value` with each string that holds JSON read, wherever `schema` takes no string."""
    root = _dict(schema) if root is None else root
    options = list(_alternatives(schema, root)) if depth < MAX_DEPTH else []
    kinds = {kind for each in options for kind in _listed(each.get("type")) if isinstance(kind, str)}
    is_listed = any(value in (*_listed(each.get("enum")), each.get("const", ())) for each in options)
    if isinstance(value, str) and kinds and "string" not in kinds and not is_listed:
        with suppress(ValueError):
            read = read_models_json({"True": "true", "False": "false", "None": "null"}.get(value, value))
            value = read if any(isinstance(read, _TYPES[kind]) for kind in kinds & _TYPES.keys()) else value
    if isinstance(value, list):
        items = {"anyOf": [each.get("items") for each in options]}
        return [coerce_arguments(item, items, root, depth + 1) for item in value]
    if isinstance(value, dict):
        return {key: coerce_arguments(item, _of_property(key, options), root, depth + 1) for key, item in value.items()}
    return value


def _of_property(name: str, options: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {"anyOf": [_dict(each.get("properties")).get(name, each.get("additionalProperties")) for each in options]}


def _alternatives(
    schema: Any, root: Mapping[str, Any], branches: Sequence[str] = _BRANCHES
) -> Iterator[Mapping[str, Any]]:
    """Give a schema, its branches, and what their local references stand for, each once."""
    waiting, seen = [schema], set()
    while waiting:
        if isinstance(each := waiting.pop(0), Mapping) and id(each) not in seen:
            seen.add(id(each))
            yield each
            waiting += (branch for key in branches for branch in _listed(each.get(key)))
            if isinstance(reference := each.get("$ref"), str) and reference.startswith("#/"):
                target: Any = root
                for step in reference[2:].split("/"):
                    target = _dict(target).get(step)
                waiting.append(target)


def _with_items(schema: Any, depth: int) -> Any:
    if not isinstance(schema, dict) or depth > MAX_DEPTH:
        return schema
    mended = dict(schema)
    for key in schema.keys() & {"properties", "$defs", "definitions"}:
        mended[key] = {name: _with_items(each, depth + 1) for name, each in _dict(schema[key]).items()}
    for key in schema.keys() & _BRANCHES:
        mended[key] = [_with_items(each, depth + 1) for each in _listed(schema[key])]
    if "array" in _listed(schema.get("type")):
        mended["items"] = _with_items(schema.get("items", {}), depth + 1)
    return mended


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class ToolFailed(DSMAError):
    """Its message is for the model."""


class InputNeeded(BaseException):
    """Ends a turn's work until a person has decided one of these requests. It is no failure, so no `Exception`."""

    phrase = None

    def __init__(self, *ids: str) -> None:
        super().__init__(*ids)
        self.ids = ids


@dataclass(frozen=True, slots=True)
class ToolContext:
    """On whose behalf a tool is called. A Python tool gets it in any parameter that is annotated with this class."""

    caller: str | None
    """As `source:name`. None outside a server."""
    agent: str
    run_id: str
    metadata: Mapping[str, str]
    idempotency_key: str
    """The same on every try of this call, and different for every other call."""


class Dialog:
    """How one tool call puts questions to the user. This one has nobody to ask."""

    is_open = False
    progress = ""
    """What the call has noted before it paused, to go on from."""

    async def ask(self, key: str, question: str, options: Sequence[str] = (), *, holding: bool = False) -> str | None:
        """Return the answer, or None where the user declines. The same `key` and question give the same answer.

        Until there is one this raises `InputNeeded`, and the call is then made again. With `holding` it waits.
        """
        return None

    async def call_client(self, tool: str, arguments: dict[str, Any]) -> str:
        """Return the result of a tool that the client runs. Until there is one this raises `InputNeeded`."""
        raise ToolFailed("No client can be asked here.")

    async def note(self, progress: str) -> None:
        """Store how far the call has come. While that is not empty, the call is not in flight."""


@dataclass(frozen=True, slots=True)
class ToolOutput:
    text: str
    files: Sequence[File] = ()
    """What the tool has produced."""
    attachments: Sequence[Attachment] = ()
    """Files that are stored already."""


@dataclass(frozen=True, slots=True)
class AvailableTool:
    tool: Tool
    call: Callable[[dict[str, Any], ToolContext, Dialog], Awaitable[str | ToolOutput]]
    """From the arguments to the result. Whatever it raises goes back to the model."""
    timeout: float | None = None
    """None means the agent's."""
    repeatable: bool = False
    """Whether a call that was interrupted can safely be made again."""
    needs_approval: bool = False
    approver_role: Role | None = None
    only_asks: bool = False
    """Whether a call only waits for the user or the client, and so is never in flight here."""

    def arguments_of(self, call: ToolCallPart) -> dict[str, Any]:
        """Return those that the tool is to get. Raises `ToolFailed`."""
        return dict(coerce_arguments(arguments_in(call), self.tool.parameters))


@runtime_checkable
class ToolSource(Protocol):
    async def available_tools(self, timeout: float) -> Sequence[AvailableTool]:
        """Its tools as they are now. Raises `ToolFailed` where it cannot tell."""


def wire_name(name: str) -> str:
    """As every provider accepts it. Different names stay different."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= _MAX_NAME:
        return name
    return f"{plain[: _MAX_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def unwrap_error(error: BaseException) -> BaseException:
    """The error itself, out of the groups in which the SDK's tasks wrap it."""
    return unwrap_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


@dataclass(frozen=True, slots=True)
class Toolbox:
    limits: ToolLimits
    available_tools: dict[str, AvailableTool] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    """Why a source has given no tools, for each that has not."""

    @classmethod
    async def open(cls, sources: Sequence[ToolSource], limits: ToolLimits) -> "Toolbox":
        toolbox = cls(limits)
        if sources:
            # In the sources' order: providers charge less for a prefix that stays the same.
            for offers in await asyncio.gather(*map(toolbox._offers_of, sources)):
                toolbox.available_tools.update({offer.tool.name: offer for offer in offers})
        return toolbox

    async def call(
        self, offer: AvailableTool, arguments: dict[str, Any], context: ToolContext, dialog: Dialog
    ) -> ToolOutput:
        """Raises `ToolFailed`. The time that the user takes over a question is not counted."""
        seconds, most = offer.timeout or self.limits.tool_seconds, self.limits.tool_result_chars
        try:
            async with asyncio.timeout(seconds) as deadline:
                result = await offer.call(arguments, context, _Untimed(dialog, deadline, seconds))
            output = ToolOutput(result) if isinstance(result, str) else result
            return replace(
                output, text=_within(output.text, most) or ("" if output.files else "(The result is empty.)")
            )
        except BudgetExceeded:
            raise
        except Exception as error:
            late = f"There was no result within {seconds:g} s. The tool may have acted all the same."
            cause = late if deadline.expired() else without_secrets(str(error)) or type(error).__name__
            raise ToolFailed(_within(cause, most)) from None

    async def _offers_of(self, source: ToolSource) -> Sequence[AvailableTool]:
        try:
            return await source.available_tools(self.limits.tool_seconds)
        except ToolFailed as failure:
            self.missing.append(str(failure))
            return ()


class _Untimed(Dialog):
    def __init__(self, dialog: Dialog, deadline: asyncio.Timeout, seconds: float) -> None:
        self._dialog, self._deadline, self._seconds = dialog, deadline, seconds
        self.is_open, self.progress = dialog.is_open, dialog.progress

    async def ask(self, key: str, question: str, options: Sequence[str] = (), *, holding: bool = False) -> str | None:
        self._deadline.reschedule(None)
        answer = await self._dialog.ask(key, question, options, holding=holding)
        self._deadline.reschedule(asyncio.get_running_loop().time() + self._seconds)
        return answer

    async def call_client(self, tool: str, arguments: dict[str, Any]) -> str:
        return await self._dialog.call_client(tool, arguments)

    async def note(self, progress: str) -> None:
        self.progress = progress
        await self._dialog.note(progress)


def arguments_in(call: ToolCallPart) -> dict[str, Any]:
    """Return them as the model wrote them. Raises `ToolFailed`."""
    try:
        arguments = call.read_arguments()
    except ValueError as error:
        raise ToolFailed(
            f"The arguments are not JSON: {error}. Call again with one JSON object, and not in your text."
        ) from None
    if not isinstance(arguments, dict):
        raise ToolFailed("The arguments are no JSON object. Call again with one.")
    return arguments


def _within(text: str, most: int) -> str:
    kept: str = without_surrogates(text[:most])
    return kept if len(text) <= most else f"{kept}\n[Cut here: the whole has {len(text)} characters.]"


class FunctionTool:
    """The model sees the function's name, its docstring, and a schema made from its annotations."""

    def __init__(self, function: Callable[..., Any], *, needs_approval: bool = False) -> None:
        if not (inspect.isfunction(function) or inspect.ismethod(function)):
            raise ConfigError(f"A tool is a function or a method, and {function!r} is neither. Wrap it in one.")

        @functools.wraps(function)
        def arguments(**checked: Any) -> dict[str, Any]:
            return checked

        try:
            # The model neither sees nor fills the parameters that ask for the context.
            signature = inspect.signature(function)
            self._context_names = [name for name, each in signature.parameters.items() if _is_context(each.annotation)]
            shown = [each for name, each in signature.parameters.items() if name not in self._context_names]
            cast(Any, arguments).__signature__ = signature.replace(parameters=shown)
            # Checking is kept apart from calling, so that a function's own ValidationError is not blamed on the model.
            self._arguments = TypeAdapter[dict[str, Any]](cast(Any, arguments))
            schema = self._arguments.json_schema()
        except (PydanticUserError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise ConfigError(f"The tool {function.__name__} needs parameters that JSON can fill: {cause}") from None
        if schema.get("type") != "object":
            raise ConfigError(f"The tool {function.__name__} needs parameters that can be given by name.")
        self._function = function
        self._needs_approval = needs_approval
        self.tool = Tool(wire_name(function.__name__), inspect.getdoc(function) or "", portable_schema(schema))

    async def available_tools(self, timeout: float) -> Sequence[AvailableTool]:
        return [AvailableTool(self.tool, self._call, needs_approval=self._needs_approval)]

    async def _call(self, arguments: dict[str, Any], context: ToolContext, _dialog: Dialog) -> str | ToolOutput:
        try:
            checked = self._arguments.validate_python(arguments)
        except ValidationError as error:
            raise ToolFailed(f"The arguments are wrong. {' '.join(map(problem_text, error.errors()))}") from None
        result = await call_either(self._function, **checked, **dict.fromkeys(self._context_names, context))
        several = result if isinstance(result, list | tuple) else [result]
        if files := [each for each in several if isinstance(each, File)]:
            return ToolOutput("\n".join(_as_text(each) for each in several if not isinstance(each, File)), files)
        return _as_text(result)


def _as_text(result: object) -> str:
    return result if isinstance(result, str) else as_json(without_surrogates(result)).decode()


def _is_context(annotation: object) -> bool:
    """Under `from __future__ import annotations` it is the class's name."""
    return annotation is ToolContext or str(annotation).rpartition(".")[2] == ToolContext.__name__
