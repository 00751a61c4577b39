"""`AgentFactory`: agents from plain options."""

from collections.abc import Iterable, Mapping
from typing import Any

from muster.agents.agent import Agent
from muster.agents.builder import AgentBuilder
from muster.agents.kinds import AgentConfig
from muster.exceptions import ConfigError
from muster.validation import validated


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
