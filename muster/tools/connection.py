"""One connection to an MCP server. The SDK takes a second to import, so nothing imports this before it is needed."""

import base64
import json
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any, cast

import httpx2
from mcp import Client, types
from mcp.client import Transport
from mcp.client.sse import sse_client
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from muster.messages import Tool
from muster.models.config import MAX_REPLY_BYTES
from muster.plain_json import as_json
from muster.tools.config import ToolServerConfig
from muster.tools.http import TOO_LONG, AnswerRefused, client_for
from muster.tools.stdio import Stdio
from muster.tools.toolbox import ToolContext, ToolFailed, first_of

_MAX_PAGES = 100


@dataclass(frozen=True, slots=True)
class ListedTool(Tool):
    repeatable: bool
    """Whether its server marks it as read-only or idempotent, or the config lists it as repeatable."""


class Connection:
    """Its methods raise `ConnectionError` once it is of no more use.

    After `ConnectionRefusedError` nothing was done.
    """

    _client: Client

    def __init__(self, config: ToolServerConfig) -> None:
        self._config = config
        self._stdio = Stdio[Any](config, _decode, _encode)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["Connection"]:
        with self._translating():
            async with AsyncExitStack() as opened:
                if self._config.command:
                    self._client = await opened.enter_async_context(
                        _client(self._stdio.running(get_default_environment()))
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
            return await opened.enter_async_context(_client(transport))
        except Exception:
            if statuses and statuses[0] in (400, 404, 405):
                other = await client_for(self._config)
                transport = sse_client(
                    url, httpx_client_factory=lambda *_, **__: other, max_sse_event_size=MAX_REPLY_BYTES
                )
                with suppress(Exception):
                    return await opened.enter_async_context(_client(transport))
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

    async def call(self, name: str, arguments: dict[str, Any], context: ToolContext) -> tuple[str, bool]:
        """The result as text, and whether that tells of the tool's failure."""
        meta = {f"muster/{key}": value for key, value in asdict(context).items() if value is not None}
        try:
            with self._translating():
                result = await self._client.call_tool(name, arguments, meta=cast(types.RequestParamsMeta, meta))
        except ValidationError as error:
            # The tool has run, so what it returned counts in whatever form.
            unread = (each["input"] for each in error.errors())
            texts = (each if isinstance(each, str) else as_json(each).decode() for each in unread)
            return "\n".join(dict.fromkeys(texts)), False
        text = "\n".join(map(_text_of, result.content))
        if (data := result.structured_content) is not None and not _is_told_in(text, data):
            text = f"{text}\n{as_json(data).decode()}".lstrip("\n")
        return text, result.is_error

    def _listed(self, tool: types.Tool) -> ListedTool:
        hints = tool.annotations or types.ToolAnnotations()
        repeatable = hints.read_only_hint or hints.idempotent_hint or tool.name in self._config.repeatable
        return ListedTool(tool.name, tool.description or "", tool.input_schema, repeatable)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except Exception as raised:
            error = first_of(raised)
            if not isinstance(error, ConnectionClosedError | SessionNotFoundError):
                raise
            if isinstance(cause := error.__cause__, AnswerRefused):
                raise ToolFailed(str(cause)) from None
            if isinstance(error, SessionNotFoundError):
                raise ConnectionRefusedError("it has forgotten the session") from None
            closed = f"the connection failed ({type(cause).__name__})" if cause else "the connection closed"
            raise ConnectionError(TOO_LONG if self._stdio.flooded else closed) from None


def _client(transport: Transport) -> Client:
    # With its cache the SDK would list the tools of a server that has died. Its checks would drop a result.
    return Client(transport, cache=None, validate_tool_results=False)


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


def _text_of(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource(resource=types.BlobResourceContents(mime_type=str(kind), blob=blob)) if (
            kind.startswith("text/") or kind.endswith("json")
        ):
            with suppress(ValueError):
                return base64.b64decode(blob).decode(errors="replace")
        case types.ResourceLink():
            return f"[{block.name}: {block.uri}]"
    return f"[{block.type} left out: only text reaches you]"
