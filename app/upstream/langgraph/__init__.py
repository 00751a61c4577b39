"""A LangGraph server as the upstream: `langgraph dev`, Aegra, or another that speaks their API."""

from app.upstream.langgraph.upstream import LangGraphUpstream

__all__ = ["LangGraphUpstream"]
