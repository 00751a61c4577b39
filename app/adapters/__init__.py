"""The entry points: HTTP, the command line, MCP and LangGraph. Each reads a request, calls a service and replies."""
