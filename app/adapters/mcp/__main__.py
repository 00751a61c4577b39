"""`python -m app.adapters.mcp` is `muster mcp`."""

from app.adapters.mcp import main

main()
