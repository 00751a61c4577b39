"""The ways in. Each is thin: it reads a request, calls one operation, and shows the result."""
