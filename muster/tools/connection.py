"""One connection to an MCP server. The SDK takes a second to import, so nothing imports this before it is needed."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import asdict, dataclass
from typing import Any, cast

from mcp import Client, types
from mcp.client import Transport
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.message import SessionMessage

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
    """Its methods raise `ConnectionError` once it is of no more use."""

    _client: Client

    def __init__(self, config: ToolServerConfig) -> None:
        self._config = config
        self._stdio = Stdio[Any](config, _decode, _encode)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["Connection"]:
        with self._translating():
            async with AsyncExitStack() as opened:
                transport: Transport
                if self._config.command:
                    transport = self._stdio.running(get_default_environment())
                else:
                    transport = streamable_http_client(
                        str(self._config.url),
                        http_client=await opened.enter_async_context(await client_for(self._config)),
                        max_sse_event_size=MAX_REPLY_BYTES,
                        keep_open_on_network_error=True,
                    )
                # With its cache, the SDK would list the tools of a server that has died.
                self._client = await opened.enter_async_context(Client(transport, cache=None))
                yield self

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
        with self._translating():
            result = await self._client.call_tool(name, arguments, meta=cast(types.RequestParamsMeta, meta))
        text = "\n".join(map(_text_of, result.content))
        if not text and result.structured_content is not None:
            text = as_json(result.structured_content).decode()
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
            closed = f"the connection failed ({type(cause).__name__})" if cause else "the connection closed"
            raise ConnectionError(TOO_LONG if self._stdio.flooded else closed) from None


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
        case types.ResourceLink():
            return f"[{block.name}: {block.uri}]"
    return f"[{block.type} left out: only text reaches you]"
