import importlib
import sys

import pytest

import muster
from muster import exceptions
from tests.support.processes import run

ERRORS = {
    ValueError: "StrategyError AgentNotFound PlanError",
    RuntimeError: "AgentError ProviderError TaskError BudgetExceeded",
    KeyError: "SessionNotFound",
    TimeoutError: "RunTimeout",
}
HOMES = {
    "agents": "Agent AgentFactory FallbackAgent ResponseCache chat_completion",
    "coordinator": "AgentCoordinator DeepseekAdapter",
    "config": "build_coordinator load_config",
    "memory": "MessageStore",
    "context": "ContextPolicy build_context truncate",
    "cache": "request_fingerprint ResponseCache",
    "observability": "RunRegistry Span Task Trace",
    "history": "RunHistory",
    "sessions": "SessionManager",
    "runtime": "BudgetManager",
    "exceptions": " ".join(["DSMAError", *ERRORS.values()]),
}
ELSEWHERE = {
    "muster.strategies": "run_broadcast run_sequential run_debate run_supervisor run_consensus run_relay run_strategy",
    "muster.runtime": "Task TaskPlan TaskScheduler TaskResult TaskStatus RunLimits",
    "muster.runtime.task": "Task TaskPlan TaskResult TaskStatus",
    "muster.supervisor": "parse_plan",
    "muster.security": "TokenAuthenticator REQUIRED_ROLE",
    "app.adapters.http": "main serve register_demo_agents SessionRegistry",
    "app.adapters.mcp": "main",
    "app.adapters.cli": "main",
}


def test_the_top_level_names_are_those_of_their_home_modules():
    for home, names in HOMES.items():
        for name in names.split():
            assert getattr(muster, name) is getattr(importlib.import_module(f"muster.{home}"), name)
    assert set(muster.__all__) == {"__version__", "strategies", *" ".join(HOMES.values()).split()}


@pytest.mark.parametrize("module", ELSEWHERE)
def test_the_other_public_names(module):
    assert set(ELSEWHERE[module].split()) <= set(dir(importlib.import_module(module)))


def test_aliases_and_namesakes():
    assert muster.sessions.SessionRegistry is muster.SessionManager
    assert muster.Task is not muster.runtime.Task


def test_every_error_has_the_root_and_a_built_in_base():
    for base, names in ERRORS.items():
        for error in (getattr(muster, name) for name in names.split()):
            assert issubclass(error, base)
            assert issubclass(error, muster.DSMAError)
    assert issubclass(muster.RunTimeout, muster.BudgetExceeded)
    assert issubclass(exceptions.PlanValidationError, muster.PlanError)


async def test_importing_the_library_loads_no_web_framework_or_database():
    loaded = (await run(sys.executable, "-c", "import muster, sys; print(*sys.modules)")).stdout.split()
    assert "muster.coordinator" in loaded
    assert not {"app", "fastapi", "starlette", "uvicorn", "aiohttp.web", "mcp", "sqlalchemy", "sqlite3"} & set(loaded)
