"""The coordinator as an MCP server, on standard input and output."""

from collections.abc import Sequence

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run `muster mcp` with the flags in `argv`, or else those of the process."""
    from app.adapters.cli import main as muster

    return muster(argv, command="mcp")
