import importlib
import inspect
import re
import sys
import time
from enum import Enum
from typing import get_args

from pydantic import BaseModel

import muster
from muster import exceptions
from muster.runtime import events
from tests.support.processes import ROOT, run

ERRORS = {
    ValueError: "StrategyError AgentNotFound PlanError",
    RuntimeError: "AgentError ProviderError TaskError BudgetExceeded",
    KeyError: "SessionNotFound",
    TimeoutError: "RunTimeout",
}
HOMES = {
    "agents": "Agent AgentFactory FallbackAgent ResponseCache chat_completion",
    "coordinator": "AgentCoordinator DeepseekAdapter",
    "client": "Client ServerError",
    "config": "build_coordinator load_config",
    "memory": "MessageStore",
    "context": "ContextPolicy build_context truncate",
    "cache": "request_fingerprint ResponseCache",
    "observability": "RunRegistry Span Task Trace",
    "history": "RunHistory",
    "files.store": "File FileError",
    "run.views": "Pending",
    "sessions": "SessionManager",
    "runtime": "BudgetManager",
    "exceptions": " ".join(["DSMAError", *ERRORS.values()]),
}
ELSEWHERE = {
    "muster.strategies": " ".join(muster.strategies.__all__),
    "muster.runtime": " ".join(muster.runtime.__all__),
    "muster.tools": "ToolContext",
    "muster.runtime.task": "Task TaskPlan TaskResult TaskStatus",
    "muster.runtime.events": " ".join(["RunEvent", *(event.__name__ for event in get_args(events.RunEvent))]),
    "muster.exceptions": "PlanValidationError",
    "muster.sessions": "SessionRegistry",
    "muster.supervisor": "parse_plan",
    "muster.security": "TokenAuthenticator REQUIRED_ROLE",
    "app.adapters.http": "main serve register_demo_agents SessionRegistry",
    "app.adapters.mcp": "main",
    "app.adapters.cli": "main",
}
FOR_MUSTER_ALONE = {
    "Agent": "answer calls_model estimate possible_models tool_names",
    "AgentCoordinator": "fresh_budget prepare",
    "BudgetManager": "carry_over claim limit_reached limits seconds_left set_aside settle_claim",
    "MessageStore": "extend",
    "RunLimits": "max_reply_chars",
    "TokenAuthenticator": "tokens",
    "Trace": "details",
}
"""Members that our other modules use. The docs do not name them, and they may change."""
SNAPSHOT = ROOT / "tests/data/library-surface.txt"


def signature(function):
    """Without annotations, which each Python prints in its own way."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    shown = str(inspect.Signature([each for each in parameters if each.name != "self"]))
    shown = shown.replace(repr(time.monotonic), "<built-in function monotonic>")  # The tests' clock stands in for it.
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return shown + " async" * is_async


def class_lines(cls):
    if issubclass(cls, Enum):
        return [f": {', '.join(f'{each.name}={each.value}' for each in cls)}"]
    bases = "".join(f" < {base.__name__}" for base in cls.__bases__ if base not in (object, BaseModel))
    lines = [f"{'' if issubclass(cls, Exception) else signature(cls)}{bases}"]
    members = dict.fromkeys([*re.findall(r"self\.(\w+)(?:: [^=\n]+)? = ", inspect.getsource(cls)), *vars(cls)])
    hidden = [*FOR_MUSTER_ALONE.get(cls.__name__, "").split(), "model_config"]
    for name in sorted({*members, *inspect.get_annotations(cls)} - {*hidden}):
        if not name.startswith("_") or name in ("__len__", "__iter__", "__getitem__", "__contains__"):
            member = getattr(cls, name, None)
            lines.append(f".{name}{signature(member) if inspect.isroutine(member) else ''}")
    return lines


def surface():
    seen = {}
    for module, names in ({"muster": " ".join(muster.__all__)} | ELSEWHERE).items():
        for name in sorted(names.split()):
            path, value = f"{module}.{name}", getattr(importlib.import_module(module), name)
            if (first := seen.setdefault(id(value), path)) != path:
                yield f"{path} is {first}"
            elif inspect.isclass(value):
                yield from (path + line for line in class_lines(value))
            elif isinstance(value, dict):
                yield f"{path}: {', '.join(value)}"
            else:
                yield path + (signature(value) if inspect.isfunction(value) else "")


def test_the_surface_is_the_one_that_was_released():
    """After adding to it on purpose: `python -m tests.muster.test_surface`."""
    assert list(surface()) == SNAPSHOT.read_text(encoding="utf-8").splitlines()


def test_the_top_level_names_are_those_of_their_home_modules():
    for home, names in HOMES.items():
        for name in names.split():
            assert getattr(muster, name) is getattr(importlib.import_module(f"muster.{home}"), name)
    assert set(muster.__all__) == {"__version__", "strategies", *" ".join(HOMES.values()).split()}


def test_every_error_has_the_root_and_a_built_in_base():
    for base, names in ERRORS.items():
        for error in (getattr(muster, name) for name in names.split()):
            assert issubclass(error, base)
            assert issubclass(error, muster.DSMAError)
    assert issubclass(muster.RunTimeout, muster.BudgetExceeded)
    assert issubclass(exceptions.PlanValidationError, muster.PlanError)


async def test_importing_the_library_loads_no_web_framework_or_database():
    loaded = (await run(sys.executable, "-c", "from muster import *; import sys; print(*sys.modules)")).stdout.split()
    assert "muster.coordinator" in loaded
    assert not {"app", "fastapi", "starlette", "uvicorn", "aiohttp.web", "mcp", "sqlalchemy", "sqlite3"} & set(loaded)


async def test_a_bare_import_loads_nothing_and_still_reaches_every_name_and_submodule():
    script = (
        "import muster, sys; print('pydantic' in sys.modules, set(muster.__all__) <= set(dir(muster)));"
        "print(muster.runtime.RunLimits.__name__, muster.Client.__name__, hasattr(muster, 'nothing'))"
    )
    assert (await run(sys.executable, "-c", script)).stdout == "False True\nRunLimits Client False\n"


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in surface()), encoding="utf-8")
