"""`muster run`, `agents` and `mcp`: the coordinator, in this process."""
