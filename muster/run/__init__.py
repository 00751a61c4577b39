"""The engine: the context that a run works in, its journal, its events and its budget."""
