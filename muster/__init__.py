"""Agents and the models behind them. `__all__` is the whole public surface."""

from muster.agents.agent import Agent
from muster.exceptions import AgentError, DSMAError, ProviderError

__version__ = "0.1.0"

__all__ = ["Agent", "AgentError", "DSMAError", "ProviderError", "__version__"]
