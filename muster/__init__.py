"""Agents, the models behind them, and a coordinator that has them work together."""

from muster import strategies
from muster.agents import Agent, AgentFactory, FallbackAgent, ResponseCache, chat_completion
from muster.cache import request_fingerprint
from muster.client import Client, ServerError
from muster.config import build_coordinator, load_config
from muster.context import ContextPolicy, build_context, truncate
from muster.coordinator import AgentCoordinator, DeepseekAdapter
from muster.exceptions import (
    AgentError,
    AgentNotFound,
    BudgetExceeded,
    DSMAError,
    PlanError,
    ProviderError,
    RunTimeout,
    SessionNotFound,
    StrategyError,
    TaskError,
)
from muster.files.reading import FileError
from muster.files.store import File
from muster.history import RunHistory
from muster.memory import MessageStore
from muster.observability import RunRegistry, Span, Task, Trace
from muster.run.views import Pending
from muster.runtime import BudgetManager
from muster.sessions import SessionManager

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "AgentCoordinator",
    "AgentError",
    "AgentFactory",
    "AgentNotFound",
    "BudgetExceeded",
    "BudgetManager",
    "Client",
    "ContextPolicy",
    "DSMAError",
    "DeepseekAdapter",
    "FallbackAgent",
    "File",
    "FileError",
    "MessageStore",
    "Pending",
    "PlanError",
    "ProviderError",
    "ResponseCache",
    "RunHistory",
    "RunRegistry",
    "RunTimeout",
    "ServerError",
    "SessionManager",
    "SessionNotFound",
    "Span",
    "StrategyError",
    "Task",
    "TaskError",
    "Trace",
    "__version__",
    "build_context",
    "build_coordinator",
    "chat_completion",
    "load_config",
    "request_fingerprint",
    "strategies",
    "truncate",
]
