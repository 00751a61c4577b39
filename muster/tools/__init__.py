"""Tools that an agent's model may call: Python functions, and those of MCP servers."""
