"""The `Model` protocol, with our client for chat completions and pydantic-ai for other wire formats."""
