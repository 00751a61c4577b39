"""The part of a config that describes a coordinator."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, PositiveFloat, PositiveInt

from muster.agents.builder import AgentBuilder
from muster.agents.kinds import AgentConfig
from muster.agents.skills import read_skills
from muster.config.file import load_config, translate_aliases, without_blanks
from muster.context import ContextConfig, ContextPolicy
from muster.coordinator.coordinator import MEMORY_CHARS, MEMORY_MESSAGES, AgentCoordinator
from muster.exceptions import ConfigError
from muster.memory import MessageStore
from muster.models.config import ModelConfig
from muster.run.budget import Budget, RunLimits
from muster.strategies.choice import AUTO, known_name
from muster.tools.config import ToolLimits, ToolServerConfig
from muster.tools.server import ToolServers
from muster.validation import validated

_TIMEOUT_SECONDS = 15.0


class MemoryConfig(BaseModel, frozen=True):
    capacity: PositiveInt | None = None
    """Messages kept for each session and each caller. Default: 100."""
    max_chars: PositiveInt | None = None
    """Characters kept for each session and each caller. Default: 100,000."""


class CoordinatorConfig(BaseModel):
    """The config's `coordinator`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    timeout_seconds: PositiveFloat | None = None
    """Seconds for each call. Default: 15, or `limits.turn_seconds` where an agent is of the kind `model`. A server
    allows no more than that limit."""
    strategy: Annotated[str, AfterValidator(lambda name: known_name(name or AUTO))] = AUTO
    """For a run that gives none."""
    rounds: int | None = None
    """For a run that gives none. Default: the strategy's own."""
    context: ContextConfig = ContextConfig()
    """What each agent is shown of what was said: `window`, `max_chars` and `hide_own`."""
    cache: bool = False
    """Turns the cache on for every agent that calls a model."""
    budget: Budget = Budget()
    """For each run: `max_calls`, `max_tokens`, `max_cost` and `max_seconds`."""
    memory: MemoryConfig = MemoryConfig()
    """What is kept from one run to the next: `capacity` and `max_chars`."""
    allowed_hosts: list[str] = []
    """What a registered agent may call, as `host` or `host:port`, with `*` for any part."""


class TeamLimits(RunLimits, ToolLimits, frozen=True):
    turn_seconds: PositiveFloat = 15 * 60
    """Seconds for a turn, or a run's call. Waiting for its thread or team is not counted."""


class _Config(BaseModel, coerce_numbers_to_str=True):
    default_model: str | None = None
    models: list[ModelConfig] = []
    tool_servers: list[ToolServerConfig] = []
    agents: list[AgentConfig] = []
    coordinator: CoordinatorConfig = CoordinatorConfig()
    limits: TeamLimits = TeamLimits()


def build_coordinator(
    config: Mapping[str, Any] | None = None, *, path: str | os.PathLike[str] | None = None
) -> AgentCoordinator:
    """From `config`, else from the file at `path` and the `skills/` beside it, else empty. Unknown keys are ignored."""
    file = Path(path) if config is None and path is not None else None
    written = without_blanks(translate_aliases(load_config(file) if file else config or {}))
    checked = validated(_Config, written, lambda problem: ConfigError(f"{file}: {problem}" if file else problem))
    wanted = {name.strip().lower() for agent in checked.agents if agent.kind == "model" for name in agent.skills}
    skills = read_skills(file.parent / "skills", needed=wanted) if file and wanted else {}
    if unknown := wanted - skills.keys():
        raise ConfigError(f"Unknown skills: {', '.join(sorted(unknown))}. Put them in skills/, beside the config file.")
    servers = ToolServers.of(checked.tool_servers)
    builder = AgentBuilder(checked.models, checked.default_model, skills, None, servers, checked.limits)
    return assemble(checked.coordinator, checked.agents, checked.limits, builder)


def assemble(
    config: CoordinatorConfig, agents: Sequence[AgentConfig], limits: TeamLimits, builder: AgentBuilder
) -> AgentCoordinator:
    """The coordinator for sections that have been checked."""
    # A `model` agent has a timeout between its tokens, and may go on writing for as long as any turn may.
    writes_at_length = any(each.kind == "model" for agent in agents for each in agent.with_inline_backends())
    coordinator = AgentCoordinator(
        MessageStore(config.memory.capacity or MEMORY_MESSAGES, config.memory.max_chars or MEMORY_CHARS),
        config.timeout_seconds or (limits.turn_seconds if writes_at_length else _TIMEOUT_SECONDS),
        ContextPolicy.from_dict(config.context.model_dump(exclude_unset=True)),
        config.cache,
        config.budget.model_dump(exclude_none=True) or None,
        strategy=config.strategy,
        rounds=config.rounds,
        limits=limits,
    )
    for agent in builder.build_all(agents):
        coordinator.register_agent(agent)
    return coordinator
