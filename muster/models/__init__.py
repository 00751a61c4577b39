"""The `Model` protocol, the client for OpenAI-compatible servers, and the wrappers that retry and cache."""
