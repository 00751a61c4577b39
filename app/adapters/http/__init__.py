"""The HTTP API, a module for each feature. These names serve a program's own coordinator."""

from collections.abc import Callable, Mapping, Sequence

from app.adapters.http.server import run_server
from app.agents.factory import Overrides
from app.settings import load_settings, loading
from app.settings.loading import DEMO_PAIR
from muster.agents.builder import AgentBuilder
from muster.coordinator import AgentCoordinator
from muster.history import RunHistory
from muster.sessions import SessionRegistry

__all__ = ["SessionRegistry", "main", "register_demo_agents", "serve"]


def serve(
    host: str,
    port: int,
    coordinator: AgentCoordinator,
    token: str | None = None,
    roles: Mapping[str, str] | None = None,
    session_factory: Callable[[], AgentCoordinator] | None = None,
    history: RunHistory | None = None,
    history_prompt_limit: int | None = None,
    history_final_limit: int | None = None,
    session_ttl: float | None = None,
    max_sessions: int | None = None,
    max_concurrent_runs: int | None = None,
) -> None:
    """`muster serve`, with `coordinator`'s agents and defaults in place of the config's. Blocks until it is stopped."""
    settings = loading.for_server(load_settings(), token, roles)
    settings = loading.with_history(settings, prompt_limit=history_prompt_limit, final_limit=history_final_limit)
    settings = loading.with_limits(
        settings, session_seconds=session_ttl, sessions_per_caller=max_sessions, runs=max_concurrent_runs
    )
    run_server(settings, host, port, Overrides(coordinator, session_factory, history))


def register_demo_agents(coordinator: AgentCoordinator) -> None:
    """Add the two mocks `alpha` and `beta`."""
    for agent in AgentBuilder().build_all(DEMO_PAIR):
        coordinator.register_agent(agent)


def main(argv: Sequence[str] | None = None) -> int:
    """`muster serve`, with these flags or the process's own."""
    from app.adapters.cli import main as muster

    return muster(argv, command="serve")
