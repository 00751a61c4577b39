"""`muster ask` and `muster runs`: start and manage runs, in this process or on a server."""
