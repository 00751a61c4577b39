"""The coordinator as an MCP server, on standard input and output."""

from collections.abc import Sequence

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """`muster mcp`, with these flags or the process's own."""
    from app.adapters.cli import main as muster

    return muster(argv, command="mcp")
