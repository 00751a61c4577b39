"""`muster eval`."""
