"""The demo's tool server. It gives a person a tool call to approve, and sends nothing."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("demo-mail", log_level="WARNING")


@server.tool()
def send(to: str, subject: str) -> str:
    """Pretend to send a mail."""
    return f"[scripted demo] Nothing was sent. A real tool would now have mailed {subject!r} to {to}."


if __name__ == "__main__":
    server.run()
