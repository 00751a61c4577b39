"""The tools of one turn: where they come from, and how a call is made within its limits."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

from muster.exceptions import BudgetExceeded, DSMAError
from muster.files.store import File
from muster.messages import Attachment, Tool, ToolCallPart
from muster.plain_json import without_surrogates
from muster.security import Role, without_secrets
from muster.tools.config import ToolLimits
from muster.tools.schemas import coerce_arguments

_MAX_NAME = 64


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
    offers: dict[str, AvailableTool] = field(default_factory=dict)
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
