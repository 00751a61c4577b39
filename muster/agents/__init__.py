"""Agents, their kinds, and what answers for them."""

from muster.agents.agent import Agent
from muster.agents.factory import AgentFactory
from muster.agents.fallback import FallbackAgent
from muster.cache import ResponseCache
from muster.models.completion import chat_completion

__all__ = ["Agent", "AgentFactory", "FallbackAgent", "ResponseCache", "chat_completion"]
