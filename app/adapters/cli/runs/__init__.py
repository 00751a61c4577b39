"""`muster ask` and `muster runs`: starting runs and looking after them, here or on a server."""
