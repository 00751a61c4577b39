"""An MCP server on the official SDK. It speaks on standard input and output or, with `--port`, streamable HTTP."""

import asyncio
import base64
import os
import sys
from typing import Annotated

from mcp.server.mcpserver import Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("shop", log_level="WARNING")
_PNG = "iVBORw0KGgoAAAANSUhEUgAAAAIAAAACCAAAAABX3VL4AAAADklEQVR4nGNoaGBoaAAABgYCASzBUNcAAAAASUVORK5CYII="
_both = asyncio.Barrier(2)


@server.tool()
def stock(item: str) -> str:
    """Counts an item."""
    return f"{len(item) * 7} {item} in stock"


@server.tool(name="till.open")
def open_till() -> str:
    """Opens the till."""
    with open("till-opened", "a"):  # noqa: PTH123
        return "The till is open"


@server.tool()
async def meet() -> str:
    """Answers once it has been called twice at the same time."""
    await _both.wait()
    return "Met"


@server.tool()
async def stall() -> str:
    return await asyncio.Future()


@server.tool()
def refuse() -> str:
    raise ToolError(f"The key {os.environ.get('SHOP_KEY')} is not valid")


@server.tool()
def ramble(length: int) -> str:
    return "x" * length


@server.tool()
def picture() -> Image:
    return Image(data=b"png", format="png")


@server.tool()
def chart() -> Image:
    return Image(data=base64.b64decode(_PNG), format="png")


class Amount(BaseModel):
    count: int


def _how_many(item: str) -> Elicit[Amount]:
    return Elicit(f"How many {item}?", Amount)


@server.tool()
def order(item: str, amount: Annotated[Amount, Resolve(_how_many)]) -> str:
    """Asks the user for the amount."""
    return f"{amount.count} {item} are ordered"


@server.tool()
def about() -> str:
    """Its process id, and the names of its environment."""
    return " ".join([str(os.getpid()), *os.environ])


@server.tool()
def die() -> str:
    os._exit(1)


def _over_http(port):
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        allowed = scope["type"] != "http" or (b"authorization", b"Bearer shop-secret") in scope["headers"]
        await (app if allowed else Response(status_code=401))(scope, receive, send)

    uvicorn.run(guarded, port=port, access_log=False)


if __name__ == "__main__":
    _over_http(int(sys.argv[2])) if sys.argv[1:] else server.run()
