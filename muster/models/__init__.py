"""The one client for OpenAI-compatible models."""
