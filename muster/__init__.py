"""Agents, the models behind them, and a coordinator that has them work together.

Each name is imported when it is first used, so that a command which needs one small module does not load them all.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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

__version__ = "0.2.0"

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

_NAMES_BY_MODULE = {
    "agents": "Agent AgentFactory FallbackAgent ResponseCache chat_completion",
    "cache": "request_fingerprint",
    "client": "Client ServerError",
    "config": "build_coordinator load_config",
    "context": "ContextPolicy build_context truncate",
    "coordinator": "AgentCoordinator DeepseekAdapter",
    "exceptions": (
        "AgentError AgentNotFound BudgetExceeded DSMAError PlanError ProviderError RunTimeout SessionNotFound "
        "StrategyError TaskError"
    ),
    "files.reading": "FileError",
    "files.store": "File",
    "history": "RunHistory",
    "memory": "MessageStore",
    "observability": "RunRegistry Span Task Trace",
    "run.views": "Pending",
    "runtime": "BudgetManager",
    "sessions": "SessionManager",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

if not TYPE_CHECKING:  # A type checker that saw this would accept any name.

    def __getattr__(name: str) -> object:
        """Return an exported name, or a submodule, as in `muster.exceptions` after a bare `import muster`."""
        if name in _MODULE_OF:
            found = globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
            return found
        if name.isidentifier() and find_spec(f"{__name__}.{name}"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
