"""Tools that an agent's model may call: Python functions, and those of MCP servers."""

from muster.tools.toolbox import ToolContext

__all__ = ["ToolContext"]
