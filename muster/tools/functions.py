"""A typed Python function as a tool."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from muster.blocking import call_either
from muster.exceptions import ConfigError
from muster.files.store import File
from muster.messages import Tool
from muster.plain_json import as_json, without_surrogates
from muster.tools.schemas import portable_schema
from muster.tools.toolbox import AvailableTool, Dialog, ToolContext, ToolFailed, ToolOutput, wire_name
from muster.validation import problem_text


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
