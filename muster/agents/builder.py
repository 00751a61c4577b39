"""Makes the `Agent` that a config entry, or a set of plain options, describes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from muster.agents.a2a import A2ABackend
from muster.agents.agent import Agent, FallbackAgent, leaf_agents
from muster.agents.backend import Backend, Prompt
from muster.agents.kinds import PROVIDER_KINDS, UNINTENDED_MOCK, AgentConfig
from muster.agents.skills import Skill
from muster.exceptions import AgentError, ConfigError
from muster.models.client import ModelClient
from muster.models.config import PROVIDERS, ModelConfig, choose_model, fallbacks_of
from muster.run.turn import Answer, Turn
from muster.tools.config import ToolLimits
from muster.tools.server import ToolServers
from muster.validation import validated

MAX_CHAIN = 32
"""Agents that one fallback may come to try, and how deep fallbacks may nest."""

Named = Callable[[str], Agent | None]


class _UnintendedMock(Agent):
    async def answer(self, prompt: Prompt, turn: Turn) -> Answer:
        turn.warnings.append(f"{self.name} {UNINTENDED_MOCK}")
        return await super().answer(prompt, turn)


class _Delegate(Agent):
    """An agent whose work is done by others: a team, or somebody else's agent."""

    def __init__(self, config: AgentConfig, backend: Backend, **labels: Any) -> None:
        super().__init__(config.name, capabilities=config.capabilities, **labels)
        self._others = backend

    def _backend(self) -> Backend:
        return self._others


@dataclass(frozen=True, slots=True)
class AgentBuilder:
    """Holds what the names in an entry stand for. Its methods raise `ConfigError`."""

    models: Sequence[ModelConfig] = ()
    default_model: str | None = None
    skills: Mapping[str, Skill] = field(default_factory=dict)
    """By lower-case name."""
    client: ModelClient | None = None
    """None means the running loop's."""
    tool_servers: ToolServers = field(default_factory=ToolServers)
    tool_limits: ToolLimits = field(default_factory=ToolLimits)
    lenient: bool = False
    """Whether an entry of several that cannot be built becomes an agent that fails, and leaves the others usable."""
    teams: Callable[[str], Backend] | None = None
    """Gives the backend that has the team of that name do the work."""

    def build_all(self, configs: Iterable[AgentConfig], others: Named = lambda name: None) -> list[Agent]:
        """An agent for each entry. A fallback may name any of them, the later of two, or one of `others`."""
        listed = list(configs)
        entries = {config.name: config for config in listed}
        named = self.resolver(entries, others)
        return [(entries[each.name] is each and named(each.name)) or self.build(each, named) for each in listed]

    def resolver(self, entries: Mapping[str, AgentConfig], others: Named = lambda name: None) -> Named:
        """Gives the agent of a name, and builds each entry when it is first asked for."""
        return partial(self._named, entries, others, {}, ())

    def _named(
        self,
        entries: Mapping[str, AgentConfig],
        others: Named,
        built: dict[str, Agent],
        within: tuple[str, ...],
        name: str,
    ) -> Agent | None:
        """A method, as a function that called itself from inside `resolver` would be garbage after every turn."""
        if name not in entries:
            return others(name)
        if name in within or len(within) > MAX_CHAIN:
            raise ConfigError(f"Fallback {within[0]!r} leads back to {name!r}, or too deep. Check its backends.")
        if name not in built:
            try:
                built[name] = self.build(entries[name], partial(self._named, entries, others, built, (*within, name)))
            except ConfigError as error:
                if not self.lenient:
                    raise
                built[name] = failing_agent(name, error)
        return built[name]

    def build(self, config: AgentConfig, named: Named = lambda name: None) -> Agent:
        labels: dict[str, Any] = {"role": config.role, "description": config.description}
        if config.kind == "fallback":
            return self._fallback(config, named, labels)
        if config.kind in ("a2a", "team"):
            return _Delegate(config, self._other_side(config), **labels)
        if config.kind == "model" or config.kind in PROVIDER_KINDS:
            options = self._model_options(config) if config.kind == "model" else self._provider_options(config)
            shared = config.model_dump(include={"temperature", "max_tokens", "cache", "write_files"})
            options |= shared | {"system_prompt": config.system_prompt or None, "client": self.client}
            options |= {"tools": self._tools(config), "tool_limits": self.tool_limits}
        else:
            options = {"handler": config.make_handler()}
        build = _UnintendedMock if config.is_unintended_mock else Agent
        return build(config.name, capabilities=config.capabilities, **labels, **options)

    def _other_side(self, config: AgentConfig) -> Backend:
        if config.kind == "a2a":
            return A2ABackend(config)
        if not self.teams:
            raise ConfigError(f"Agent {config.name!r} is a team, and only a server's config has `teams`.")
        return self.teams(str(config.team))

    def _fallback(self, config: AgentConfig, named: Named, labels: dict[str, Any]) -> Agent:
        backends = []
        for each in config.backends:
            backend = self.build(each, named) if isinstance(each, AgentConfig) else each
            if not (found := named(backend) if isinstance(backend, str) else backend):
                raise ConfigError(f"Fallback {config.name!r} has {each!r} in its backends, and no agent has that name.")
            backends.append(found)
        chain = FallbackAgent(config.name, backends, **labels)
        if len(leaf_agents(chain)) > MAX_CHAIN:
            raise ConfigError(f"Fallback {config.name!r} has more than {MAX_CHAIN} backends in all. Remove some.")
        return chain

    def _model_options(self, config: AgentConfig) -> dict[str, Any]:
        try:
            model = choose_model(self.models, config.model or self.default_model)
        except LookupError:
            known = ", ".join(model.name for model in self.models) or "none yet"
            raise ConfigError(f"Agent {config.name!r} needs a model from the config's `models`: {known}.") from None
        # A skill may have left the folder since the agent was created.
        skills = [skill for name in config.skills if (skill := self.skills.get(name.strip().lower()))]
        return {"model": model, "fallbacks": fallbacks_of(model, self.models), "skills": skills, "price": config.price}

    def _tools(self, config: AgentConfig) -> list[object]:
        granted = self.tool_servers.grants(entry for entry in config.tools if isinstance(entry, str))
        return [*filter(callable, config.tools), *granted]

    def _provider_options(self, config: AgentConfig) -> dict[str, Any]:
        name = config.model or PROVIDERS[config.kind].default_model
        return {
            "provider": config.kind,
            "model": name,
            "api_key": config.api_key and config.api_key.get_secret_value(),
            "base_url": config.base_url and str(config.base_url).rstrip("/"),
            "retries": config.retries,
            "timeout": config.timeout or 60.0,
            "price": config.price or next((model.price for model in self.models if model.name == name), None),
        }


def failing_agent(name: str, cause: ConfigError) -> Agent:
    """Stands in for an agent that cannot be built."""
    message = f"Agent {name!r} cannot be used. {cause}"

    async def fail(_message: object) -> None:
        raise AgentError(message)

    return Agent(name, fail)


class AgentFactory:
    """An unknown kind, or an option that is missing or wrong, is a `ValueError`. Unknown options are ignored."""

    @staticmethod
    def create_agent(kind: str, name: str, **kwargs: Any) -> Agent:
        return AgentFactory.from_config({**kwargs, "kind": kind, "name": name})

    @staticmethod
    def from_config(cfg: Mapping[str, Any]) -> Agent:
        """Without a `kind` it is `custom` if it has a `handler`, and else `mock`."""
        return AgentFactory.from_configs([cfg])[0]

    @staticmethod
    def from_configs(configs: Iterable[Mapping[str, Any]]) -> list[Agent]:
        """A fallback among them may name the others as its backends."""
        return AgentBuilder().build_all(validated(AgentConfig, config, ConfigError) for config in configs)
