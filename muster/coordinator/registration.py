"""Admits agents that arrive in an event. None may run a program, read a file, or take a key to another origin."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from string import Formatter

from pydantic import HttpUrl

from muster.agents.agent import Agent, leaf_agents
from muster.agents.builder import AgentBuilder
from muster.agents.handlers import Program
from muster.agents.kinds import PROVIDER_KINDS, AgentConfig
from muster.exceptions import ConfigError, EventError
from muster.models.config import PROVIDERS
from muster.validation import validated

MAX_ENTRIES = 100
_MAX_NAME = 256
_MAX_PLACEHOLDERS = 16


def entries_of(event: Mapping[str, object]) -> Sequence[object]:
    entries = event.get("agents") or []
    if not isinstance(entries, list | tuple):
        raise invalid("`agents` must be a list of objects.")
    if len(entries) > MAX_ENTRIES:
        raise EventError(f"too many agents (max {MAX_ENTRIES})", "Register them over several requests.")
    return entries


def invalid(reason: str) -> EventError:
    return EventError(f"invalid agent config: {reason}", f"{reason} Nothing was registered.")


def check_size(names: Collection[str], limit: int) -> None:
    if len(names) > limit:
        raise EventError(f"too many agents (max {limit})", "That is a team's limit: see limits.team_agents.")


class Registrar:
    """Its methods raise `ConfigError`. `allowed_hosts` adds to the providers' own: each is `host` or `host:port`,
    and may hold `*`.
    """

    def __init__(self, builder: AgentBuilder, allowed_hosts: Iterable[str] = ()) -> None:
        self.builder = builder
        providers = (str(_address_of(name).host) for name in (*PROVIDER_KINDS, "glm"))
        self._hosts = {host.lower().replace("[", "[[]") for host in (*providers, *allowed_hosts)}

    def read(self, entry: object) -> AgentConfig:
        config = validated(AgentConfig, entry, ConfigError)
        for each in config.with_inline_backends():
            self._check(each)
        return config

    def build(self, entries: Iterable[object], team: Callable[[str], Agent | None]) -> list[Agent]:
        """A fallback may name the other entries, and the agents of `team`."""
        return self.builder.build_all(map(self.read, entries), without_cli_agents(team))

    def _check(self, config: AgentConfig) -> None:
        if len(config.name) > _MAX_NAME:
            raise ConfigError(f"A name has at most {_MAX_NAME} characters.")
        if config.kind == "cli" or isinstance(config.handler, str):
            raise ConfigError(f"Agent {config.name!r} would run a program, which only the config file may ask for.")
        if config.kind in ("a2a", "team"):
            raise ConfigError(
                f"Agent {config.name!r} is of the kind {config.kind}, which only the config file may use."
            )
        if not _is_plain(config.message_template):
            raise ConfigError(f"The template of {config.name!r} may hold {{msg}} and {{name}}, and nothing more.")
        if config.kind == "model" and (unknown := {s.strip().lower() for s in config.skills} - {*self.builder.skills}):
            raise ConfigError(f"Agent {config.name!r} has unknown skills: {', '.join(sorted(unknown))}.")
        if config.kind == "http" and config.url:
            self._check_host(config.url)
        if config.kind in PROVIDER_KINDS and config.base_url:
            if not config.api_key and _origin(config.base_url) != _origin(_address_of(config.kind)):
                raise ConfigError(
                    f"Agent {config.name!r} has a base_url of its own, so it needs an api_key of its own. "
                    "The server's key goes only to its provider."
                )
            self._check_host(config.base_url)

    def _check_host(self, url: HttpUrl) -> None:
        address = f"{url.host}:{url.port}"
        if not any(fnmatchcase(form, allowed) for allowed in self._hosts for form in (str(url.host), address)):
            raise ConfigError(f"The host {address} is not allowed. Add it to coordinator.allowed_hosts in the config.")


def without_cli_agents(team: Callable[[str], Agent | None]) -> Callable[[str], Agent | None]:
    """`team` as a registered fallback sees it."""

    def named(name: str) -> Agent | None:
        agent = team(name)
        if agent and any(isinstance(end.handler, Program) for end in leaf_agents(agent)):
            raise ConfigError(f"Agent {name!r} runs a program, so only the config file may make it a backend.")
        return agent

    return named


def _address_of(provider: str) -> HttpUrl:
    return HttpUrl(str(PROVIDERS[provider].base_url))


def _origin(url: HttpUrl) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def _is_plain(template: str) -> bool:
    """Python's formatting can also walk attributes, and pad or repeat to any length."""
    fields = []
    with suppress(ValueError):  # A broken template is filled in up to its fault, before it is given up.
        for _, name, spec, _ in Formatter().parse(template):
            if name and name.startswith(("msg", "name")):
                fields.append(name + (spec or ""))
    return len(fields) <= _MAX_PLACEHOLDERS and set(fields) <= {"msg", "name"}
