"""Builds this process's agents from their configs, with the model client and the tool servers that they share."""

from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace

from app.errors import UpstreamError
from app.monitoring import metrics
from app.settings import Settings, name_key
from muster.agents.agent import Agent
from muster.agents.builder import AgentBuilder
from muster.agents.kinds import AgentConfig
from muster.config.team import assemble
from muster.coordinator import AgentCoordinator
from muster.exceptions import ConfigError
from muster.history import RunHistory
from muster.messages import ORCHESTRATION
from muster.models.client import ModelClient
from muster.models.config import ModelConfig, choose_model, how_to_set, load_catalog
from muster.strategies.leader import DEFAULT_LEADER, LEADER
from muster.strategies.teammate import TeamBackend
from muster.teams.notices import LEADER_SOUL
from muster.tools.server import ToolServers


class UnknownModel(UpstreamError):
    phrase = "unknown model"

    def __init__(self, name: str, known: Collection[str]) -> None:
        super().__init__(f"Model {name!r} is unknown. Use one of: {', '.join(known)}.")


def builder_for(settings: Settings, client: ModelClient | None = None) -> AgentBuilder:
    """Its tool servers start when they are first used, and stop with the event loop."""
    # The default may be one of DeerFlow's models, which only DeerFlow can call.
    default = next((model.name for model in settings.models if model.name == settings.default_model), None)
    servers = ToolServers.of(settings.tool_servers)
    builder: AgentBuilder = AgentBuilder(
        settings.models,
        default,
        settings.skills,
        client,
        servers,
        settings.limits,
        lenient=True,
        teams=lambda name: _team_backend(settings, builder, name),
    )
    return builder


def _team_backend(settings: Settings, builder: AgentBuilder, name: str) -> TeamBackend:
    """The config's checks have made sure of the team and of its agents."""
    team = next(each for each in settings.teams if name_key(each.name) == name_key(name))
    configs = {name_key(each.name): each for each in settings.agents}
    options = {"language": settings.language} | team.model_dump(exclude_none=True)
    leader = options["leader"] = name_key(team.main_agent_name or DEFAULT_LEADER) if team.strategy == LEADER else None
    if leader:
        configs.setdefault(leader, AgentConfig(name=leader, kind="model", system_prompt=LEADER_SOUL))

    def member(key: str) -> Agent:
        model = team.model if key == leader else team.specialist_model or (None if leader else team.model)
        return build_for_thread(settings, builder, configs[key], model, leads=key == leader)

    keys = list(map(name_key, [*filter(None, [leader]), *team.agent_names]))
    names = keys if leader else [configs[key].name for key in keys]
    return TeamBackend(team.name, lambda: dict(zip(names, map(member, keys), strict=True)), options, settings.limits)


@asynccontextmanager
async def open_builder(settings: Settings, client: ModelClient) -> AsyncIterator[AgentBuilder]:
    """Leaving this stops the tool servers."""
    entries = (entry for agent in settings.agents for entry in agent.with_inline_backends())
    metrics.name_models([*(model.name for model in settings.models), *(each.model for each in entries if each.model)])
    if any(model.is_hosted and not model.unset_variable() for model in settings.models):
        await load_catalog()
    builder = builder_for(settings, client)
    async with aclosing(builder.tool_servers):
        yield builder


def model_named(settings: Settings, name: str | None) -> ModelConfig:
    """Return the model of that name, else the default one, else the first that has its key."""
    models, name = settings.models, name or settings.default_model
    try:
        model = choose_model(models, name)
    except LookupError:
        raise UnknownModel(str(name), [model.name for model in models]) from None
    if not name and model.unset_variable():
        variables = dict.fromkeys(str(model.unset_variable()) for model in models)
        raise UpstreamError(f"No model has a key. {how_to_set('one of ' + ', '.join(variables))}")
    return model


def build_for_thread(
    settings: Settings, builder: AgentBuilder, config: AgentConfig, model: str | None, *, leads: bool
) -> Agent:
    """Build the agent for one turn on a thread, where `model` beats its own. Raises `UpstreamError`."""
    # A leader has its own skill in full already.
    skills = {key: skill for key, skill in settings.skills.items() if not (leads and key == ORCHESTRATION)}
    builder = replace(builder, skills=skills, lenient=False)
    if config.kind == "model":
        config = config.model_copy(update={"model": model_named(settings, model or config.model).name})
    try:
        return builder.build(config, builder.resolver({each.name: each for each in settings.agents}))
    except ConfigError as error:  # A tool server has left the config since the agent was created.
        raise UpstreamError(f"Agent {config.name!r} cannot be used. {error}") from None


@dataclass(frozen=True, slots=True)
class Overrides:
    """A program's own objects, in place of what the settings describe."""

    coordinator: AgentCoordinator | None = None
    """Only its agents and its defaults are used. Memory and traces are each caller's own, and stored."""
    session_factory: Callable[[], AgentCoordinator] | None = None
    history: RunHistory | None = None


def configured_coordinator(settings: Settings, builder: AgentBuilder) -> AgentCoordinator:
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
