"""Agents, their kinds, and what answers for them."""

from muster.agents.agent import Agent, FallbackAgent
from muster.agents.builder import AgentFactory
from muster.cache import ResponseCache
from muster.models.client import chat_completion

__all__ = ["Agent", "AgentFactory", "FallbackAgent", "ResponseCache", "chat_completion"]
