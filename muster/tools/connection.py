"""One connection to an MCP server. The SDK takes a second to import, so nothing imports this before it is needed."""

import asyncio
import base64
import json
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import unquote

import httpx2
from mcp import Client, types
from mcp.client import Transport
from mcp.client.sse import sse_client
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from muster.files.reading import suffix_for, suffix_of
from muster.files.store import File
from muster.messages import Tool
from muster.models.config import MAX_REPLY_BYTES
from muster.tools.config import ToolServerConfig
from muster.tools.toolbox import Dialog, ToolContext, ToolFailed, ToolOutput, coerce_arguments, unwrap_error
from muster.tools.transports import TOO_LONG, AnswerRefused, Stdio, client_for
from muster.validation import as_json

_YES_OR_NO = {"yes": True, "no": False}
_SKIP = "-"
_MAX_FIELDS = 20
_TRIES = 3
_KINDS: dict[str, tuple[type, ...]] = {"integer": (int,), "number": (int, float)}

_MAX_PAGES = 100
_MAX_ROUNDS = 10
"""In which one call may ask for input."""


async def fill_in(
    dialog: Dialog, key: str, message: str, schema: Mapping[str, Any], *, holding: bool
) -> dict[str, Any] | None:
    """Return the form's values, or None where the user declines, or keeps giving what does not fit."""
    fields = schema.get("properties") or {}
    if not fields:
        answer = await dialog.ask(key, message, list(_YES_OR_NO), holding=holding)
        return {} if _chosen(answer or "", _YES_OR_NO) is True else None
    if len(fields) > _MAX_FIELDS:
        return None
    values = {}
    for name, field in fields.items():
        is_optional, choices = name not in (schema.get("required") or ()), _choices(field)
        label = ": ".join(filter(None, (field.get("title") or name, field.get("description"))))
        question = f"{message}\n{label}" + f" (answer {_SKIP} to leave it out)" * is_optional
        for number in range(_TRIES):
            again = f"\nThat does not fit. Give {_wanted(field, choices)}." * bool(number)
            answer = await dialog.ask(f"{key}/{name}/{number}", question + again, list(choices), holding=holding)
            if answer is None:
                return None
            if is_optional and answer.strip() == _SKIP:
                break
            if (value := _value(answer, field, choices)) is not None:
                values[name] = value
                break
        else:
            return None
    return values


def _choices(field: Mapping[str, Any]) -> dict[str, Any]:
    """Map what the user is shown to the value that it stands for."""
    if field.get("type") == "boolean":
        return _YES_OR_NO
    field = field.get("items") or field
    titled = {str(each.get("title") or each["const"]): each["const"] for each in _titled(field)}
    return titled or {str(value): value for value in field.get("enum") or ()}


def _titled(field: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [each for each in field.get("oneOf") or field.get("anyOf") or () if "const" in each]


def _wanted(field: Mapping[str, Any], choices: Mapping[str, Any]) -> str:
    if choices:
        return f"{'some' if field.get('type') == 'array' else 'one'} of: {', '.join(choices)}"
    return "a whole number" if field.get("type") == "integer" else "a number"


def _value(answer: str, field: Mapping[str, Any], choices: Mapping[str, Any]) -> Any:
    kind = str(field.get("type"))
    if kind == "array":
        items = [_chosen(each, choices) if choices else each.strip() for each in answer.split(",")]
        return None if None in items else items
    if choices:
        return _chosen(answer, choices)
    value = coerce_arguments(answer.strip(), field)
    return value if type(value) in _KINDS.get(kind, (type(value),)) else None


def _chosen(answer: str, choices: Mapping[str, Any]) -> Any:
    said = answer.strip().rstrip(".!").casefold()
    said = {"y": "yes", "n": "no"}.get(said, said) if choices is _YES_OR_NO else said
    return next((value for shown, value in choices.items() if said in (shown.casefold(), str(value).casefold())), None)


@dataclass(frozen=True, slots=True)
class ListedTool(Tool):
    repeatable: bool
    """Whether its server marks it as read-only or idempotent, or the config lists it as repeatable."""


@dataclass(slots=True, eq=False)
class _CallInFlight:
    run_id: str
    dialog: Dialog
    questions: int = 0
    asking: asyncio.Task[types.ElicitResult] | None = None


class McpConnection:
    """Its methods raise `ConnectionError` once it is of no more use.

    After `ConnectionRefusedError` nothing was done.
    """

    _client: Client

    def __init__(self, config: ToolServerConfig) -> None:
        self._config = config
        self._stdio = Stdio[Any](config, _decode, _encode)
        self._in_flight: list[_CallInFlight] = []

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["McpConnection"]:
        with self._translating():
            async with AsyncExitStack() as opened:
                if self._config.command:
                    self._client = await opened.enter_async_context(
                        self._client_on(self._stdio.running(get_default_environment()))
                    )
                else:
                    self._client = await self._over_http(opened)
                yield self

    async def _over_http(self, opened: AsyncExitStack) -> Client:
        """As the protocol advises, a server that refuses the first POST is tried on the older SSE transport."""
        url, statuses = str(self._config.url), deque[int](maxlen=1)

        async def note(response: httpx2.Response) -> None:
            statuses.append(response.status_code)

        http = await opened.enter_async_context(await client_for(self._config))
        http.event_hooks["response"].append(note)
        try:
            transport = streamable_http_client(
                url, http_client=http, max_sse_event_size=MAX_REPLY_BYTES, keep_open_on_network_error=True
            )
            return await opened.enter_async_context(self._client_on(transport))
        except Exception:
            if statuses and statuses[0] in (400, 404, 405):
                other = await client_for(self._config)
                transport = sse_client(
                    url, httpx_client_factory=lambda *_, **__: other, max_sse_event_size=MAX_REPLY_BYTES
                )
                with suppress(Exception):
                    return await opened.enter_async_context(self._client_on(transport))
            raise

    async def tools(self) -> list[ListedTool]:
        found: list[ListedTool] = []
        cursor, size = None, 0
        for _ in range(_MAX_PAGES):
            with self._translating():
                page = await self._client.list_tools(cursor=cursor)
            if (size := size + len(page.model_dump_json(exclude_none=True))) > MAX_REPLY_BYTES:
                raise ToolFailed(TOO_LONG)
            found += map(self._listed, page.tools)
            if not (cursor := page.next_cursor):
                return found
        raise ToolFailed(f"its list of tools has more than {_MAX_PAGES} pages")

    async def call(
        self, name: str, arguments: dict[str, Any], context: ToolContext, dialog: Dialog
    ) -> tuple[ToolOutput, bool]:
        """Return the result, and whether that tells of the tool's failure."""
        self._in_flight.append(call := _CallInFlight(context.run_id, dialog))
        try:
            with self._translating():
                result = await self._in_rounds(name, arguments, context, dialog)
        except ValidationError as error:
            # The tool has run, so what it returned counts in whatever form.
            unread = (each["input"] for each in error.errors())
            texts = (each if isinstance(each, str) else as_json(each).decode() for each in unread)
            return ToolOutput("\n".join(dict.fromkeys(texts))), False
        finally:
            self._in_flight.remove(call)
            if call.asking:
                call.asking.cancel()
        blocks = [_read(block, name) for block in result.content]
        text = "\n".join(block for block in blocks if isinstance(block, str))
        if (data := result.structured_content) is not None and not _is_told_in(text, data):
            text = f"{text}\n{as_json(data).decode()}".lstrip("\n")
        return ToolOutput(text, [block for block in blocks if isinstance(block, File)]), result.is_error

    async def _in_rounds(
        self, name: str, arguments: dict[str, Any], context: ToolContext, dialog: Dialog
    ) -> types.CallToolResult:
        """A current server ends a call that needs input, and is called again with the answers, however much later."""
        meta = {f"muster/{key}": value for key, value in asdict(context).items() if value is not None}
        sent: dict[str, Any] = {"meta": meta, "allow_input_required": True}
        first, noted = json.loads(dialog.progress) if dialog.progress else (0, None)
        for number in range(first, _MAX_ROUNDS):
            if noted:
                asked = types.InputRequiredResult.model_validate(noted)
                requests = (asked.input_requests or {}).items()
                answers = {key: await _answer(dialog, f"{number}/{key}", each.params) for key, each in requests}
                sent |= {"input_responses": answers or None, "request_state": asked.request_state}
                await dialog.note("")
            result = await self._client.session.call_tool(name, arguments, **sent)
            if isinstance(result, types.CallToolResult):
                return result
            noted = result.model_dump(mode="json", by_alias=True, exclude_none=True)
            await dialog.note(json.dumps([number + 1, noted]))
        raise ToolFailed(f"it asked for input more than {_MAX_ROUNDS} times")

    async def _elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        """An older server asks while a call is open, and does not say which. No other run may get the question."""
        calls = [call for call in self._in_flight if not call.asking]
        if len({call.run_id for call in calls}) != 1:
            return types.ElicitResult(action="cancel")
        call = calls[0]
        call.questions += 1
        call.asking = asking = asyncio.create_task(_answer(call.dialog, str(call.questions), params, holding=True))
        try:
            await asyncio.wait([asking])
        finally:
            call.asking = None
            asking.cancel()
        return types.ElicitResult(action="cancel") if asking.cancelled() else asking.result()

    def _client_on(self, transport: Transport) -> Client:
        # With its cache the SDK would list the tools of a server that has died. Its checks would drop a result.
        return Client(
            transport,
            cache=None,
            validate_tool_results=False,
            elicitation_callback=self._elicit,
            elicitation_capabilities=types.ElicitationCapability(),  # Forms only.
        )

    def _listed(self, tool: types.Tool) -> ListedTool:
        hints = tool.annotations or types.ToolAnnotations()
        repeatable = hints.read_only_hint or hints.idempotent_hint or tool.name in self._config.repeatable
        return ListedTool(tool.name, tool.description or "", tool.input_schema, repeatable)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except Exception as raised:
            error = unwrap_error(raised)
            if not isinstance(error, ConnectionClosedError | SessionNotFoundError):
                raise
            if isinstance(cause := error.__cause__, AnswerRefused):
                raise ToolFailed(str(cause)) from None
            if isinstance(error, SessionNotFoundError):
                raise ConnectionRefusedError("it has forgotten the session") from None
            closed = f"the connection failed ({type(cause).__name__})" if cause else "the connection closed"
            raise ConnectionError(TOO_LONG if self._stdio.flooded else closed) from None


async def _answer(dialog: Dialog, key: str, asked: object, *, holding: bool = False) -> types.ElicitResult:
    if not isinstance(asked, types.ElicitRequestFormParams):
        raise ToolFailed("it asks for something other than a form")
    if not dialog.is_open:
        return types.ElicitResult(action="cancel")
    values = await fill_in(dialog, key, asked.message, asked.requested_schema, holding=holding)
    return types.ElicitResult(action="decline" if values is None else "accept", content=values)


def _is_told_in(text: str, data: Any) -> bool:
    """Most servers give their structured result as text too, or wrap their text in it. The model needs it once."""
    values = list(data.values()) if isinstance(data, dict) else []
    inner = values[0] if len(values) == 1 else data
    with suppress(ValueError, RecursionError):
        return inner == text or json.loads(text) in (data, inner)
    return isinstance(inner, list) and bool(text) and text == "\n".join(map(str, inner))


def _decode(line: bytes) -> SessionMessage | None:
    try:
        # Written anew without lone surrogates, which JavaScript leaves in a text that it has cut.
        text = json.dumps(json.loads(line.decode("utf-8-sig", "replace")), ensure_ascii=False)
        return SessionMessage(types.jsonrpc_message_adapter.validate_json(text.encode(errors="replace"), by_name=False))
    except (ValueError, RecursionError):
        return None


def _encode(sent: SessionMessage) -> bytes:
    return sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode()


def _read(block: types.ContentBlock, tool: str) -> str | File:
    with suppress(ValueError):
        match block:
            case types.TextContent():
                return block.text
            case types.ImageContent() | types.AudioContent():
                return File(f"{tool}{suffix_for(block.mime_type)}", base64.b64decode(block.data))
            case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
                return text
            case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
                kind, content = resource.mime_type or "", base64.b64decode(resource.blob)
                if kind.startswith("text/") or kind.endswith("json"):
                    return content.decode(errors="replace")
                name = unquote(str(resource.uri)).rpartition("/")[2] or tool
                return File(name if suffix_of(name) else f"{name}{suffix_for(kind)}", content)
            case types.ResourceLink():
                return f"[{block.name}: {block.uri}]"
    return f"[{block.type} left out: it cannot be read]"
