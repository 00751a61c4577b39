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
    """An agent that is a mock only because its entry has no `kind`. Each of its turns warns of that."""

    async def answer(self, prompt: Prompt, turn: Turn) -> Answer:
        turn.warnings.append(f"{self.name} {UNINTENDED_MOCK}")
        return await super().answer(prompt, turn)


class _Delegate(Agent):
    """An agent that delegates its work to a team or to an outside agent."""

    def __init__(self, config: AgentConfig, backend: Backend, **labels: Any) -> None:
        super().__init__(config.name, capabilities=config.capabilities, **labels)
        self._delegate = backend

    def _backend(self) -> Backend:
        return self._delegate


@dataclass(frozen=True, slots=True)
class AgentBuilder:
    """Builds agents from config entries, resolving the names of models, skills and tools. Raises `ConfigError`."""

    models: Sequence[ModelConfig] = ()
    default_model: str | None = None
    skills: Mapping[str, Skill] = field(default_factory=dict)
    """By lower-case name."""
    client: ModelClient | None = None
    """None means the event loop's shared client."""
    tool_servers: ToolServers = field(default_factory=ToolServers)
    tool_limits: ToolLimits = field(default_factory=ToolLimits)
    lenient: bool = False
    """Whether an entry that cannot be built becomes an agent that always fails, so that the others stay usable."""
    teams: Callable[[str], Backend] | None = None
    """Returns the backend for the named team."""

    def build_all(self, configs: Iterable[AgentConfig], others: Named = lambda name: None) -> list[Agent]:
        """Build an agent for each entry.

        A fallback may name any entry, or an agent that `others` finds. If two entries share a name, it gets the later
        one.
        """
        listed = list(configs)
        entries = {config.name: config for config in listed}
        named = self.resolver(entries, others)
        return [(entries[each.name] is each and named(each.name)) or self.build(each, named) for each in listed]

    def resolver(self, entries: Mapping[str, AgentConfig], others: Named = lambda name: None) -> Named:
        """Return a function that finds an agent by name, and builds each entry on first use."""
        return partial(self._resolve, entries, others, {}, ())

    def _resolve(
        self,
        entries: Mapping[str, AgentConfig],
        others: Named,
        built: dict[str, Agent],
        within: tuple[str, ...],
        name: str,
    ) -> Agent | None:
        """Find or build an agent.

        As a recursive closure in `resolver`, this would leave a reference cycle each turn.
        """
        if name not in entries:
            return others(name)
        if name in within or len(within) > MAX_CHAIN:
            raise ConfigError(f"Fallback {within[0]!r} leads back to {name!r}, or too deep. Check its backends.")
        if name not in built:
            try:
                built[name] = self.build(entries[name], partial(self._resolve, entries, others, built, (*within, name)))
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
            return _Delegate(config, self._delegate_backend(config), **labels)
        if config.kind == "model" or config.kind in PROVIDER_KINDS:
            options = self._model_options(config) if config.kind == "model" else self._provider_options(config)
            shared = config.model_dump(include={"temperature", "max_tokens", "cache", "write_files"})
            options |= shared | {"system_prompt": config.system_prompt or None, "client": self.client}
            options |= {"tools": self._tools(config), "tool_limits": self.tool_limits}
        else:
            options = {"handler": config.make_handler()}
        build = _UnintendedMock if config.is_unintended_mock else Agent
        return build(config.name, capabilities=config.capabilities, **labels, **options)

    def _delegate_backend(self, config: AgentConfig) -> Backend:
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
    """Return a placeholder for an agent that cannot be built. Each call of it fails with the cause."""
    message = f"Agent {name!r} cannot be used. {cause}"

    async def fail(_message: object) -> None:
        raise AgentError(message)

    return Agent(name, fail)


class AgentFactory:
    """Builds agents from plain options.

    An unknown kind or a missing or wrong option raises `ValueError`. Unknown options are ignored.
    """

    @staticmethod
    def create_agent(kind: str, name: str, **kwargs: Any) -> Agent:
        return AgentFactory.from_config({**kwargs, "kind": kind, "name": name})

    @staticmethod
    def from_config(cfg: Mapping[str, Any]) -> Agent:
        """Build one agent. The default `kind` is `custom` if there is a `handler`, and otherwise `mock`."""
        return AgentFactory.from_configs([cfg])[0]

    @staticmethod
    def from_configs(configs: Iterable[Mapping[str, Any]]) -> list[Agent]:
        """Build several agents. A fallback among them may name the others as its backends."""
        return AgentBuilder().build_all(validated(AgentConfig, config, ConfigError) for config in configs)
