"""What the served coordinator starts from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from app.settings import Settings
from muster.agents.builder import Builder
from muster.config.team import assemble
from muster.coordinator import AgentCoordinator
from muster.exceptions import ConfigError
from muster.history import RunHistory


@dataclass(frozen=True, slots=True)
class Blueprint:
    """A program's own objects, in place of what the settings describe."""

    coordinator: AgentCoordinator | None = None
    """Only its agents and its defaults are used. Memory and traces are each caller's own, and stored."""
    session_factory: Callable[[], AgentCoordinator] | None = None
    history: RunHistory | None = None


def configured_coordinator(settings: Settings, builder: Builder) -> AgentCoordinator:
    team = settings.agents if settings.team is None else settings.team
    return assemble(settings.coordinator, team, settings.limits, builder)


def allowed_hosts(settings: Settings) -> Iterator[str]:
    """Those that a registered agent may call: the listed ones, and the servers that the config itself names."""
    yield from settings.coordinator.allowed_hosts
    entries = [entry for agent in settings.agents for entry in agent.with_inline_backends()]
    urls = (*(each.base_url for each in settings.models), *(each.base_url or each.url for each in entries))
    yield from (f"{url.host}:{url.port}" for url in urls if url)


def open_history(settings: Settings) -> RunHistory | None:
    """This reads the file, so call it in a thread."""
    try:
        return None if settings.history.file is None else RunHistory(settings.history.file.expanduser())
    except OSError as error:
        raise ConfigError(f"{settings.history.file}: cannot keep the history ({error.strerror}).") from None
