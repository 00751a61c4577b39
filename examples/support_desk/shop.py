"""A shop's orders and refunds, as an MCP server on standard input and output."""

import json
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

ORDERS = {"A1": {"espresso machine": 810, "kettle": 90}, "B2": {"toaster": 45}}
REFUNDS = Path("refunds.jsonl")

server = MCPServer("shop", log_level="WARNING")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def look_up(order: str) -> dict[str, int]:
    """Give the items of an order, each with its price in euros."""
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}.")
    return ORDERS[order]


@server.tool()
def refund(order: str, euros: int) -> str:
    """Pay money back for an order. This cannot be undone."""
    if not 0 < euros <= sum(look_up(order).values()):
        raise ToolError("A refund is more than nothing, and no more than the order's total.")
    with REFUNDS.open("a", encoding="utf-8") as file:
        print(json.dumps({"order": order, "euros": euros}), file=file)
    return f"{euros} euros were refunded for {order}."


if __name__ == "__main__":
    server.run()
