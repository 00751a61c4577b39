"""The HTTP API: a module of routes for each feature."""
