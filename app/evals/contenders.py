"""What is compared: a name, the options of a run, and the config that it runs under."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, SecretStr

from app.bodies import Name, RunOptions, can_specialise
from app.runs.requests import AnyLengthRequest, RunRequest, apply_named_team
from app.settings import Settings
from muster.agents.kinds import AgentConfig
from muster.config.file import load_config
from muster.exceptions import ConfigError, DSMAError
from muster.messages import ORCHESTRATION
from muster.models.config import ModelConfig, choose_model, fallbacks_of
from muster.run.budget import Budget
from muster.strategies.broadcast import Broadcast
from muster.strategies.leader import DEFAULT_LEADER, LEADER
from muster.validation import name_key, split_commas, validated

_BEFORE_A_KEY = re.compile(r",(?=\s*\w+\s*=)")
_NOT_OF_THE_ANSWER = {"api_key", "headers", "retries", "backoff", "timeout", "price", "cache"}
"""Keys of a model or an agent that may change while its stored answers still count."""
_LIMITS_OF_THE_ANSWER = {"rounds", "plan_tasks", "run_chars", "tool_rounds", "tool_calls", "tool_result_chars"}


class ContenderEntry(RunOptions, coerce_numbers_to_str=True):
    """A contender as the user writes it."""

    name: Name
    config: Path | None = None
    agent: Name | None = None
    team: Name | None = None
    agent_names: Annotated[list[Name], BeforeValidator(split_commas)] = []  # noqa: RUF012
    language: str | None = None


@dataclass(frozen=True, slots=True)
class Contender:
    name: str
    settings: Settings
    request: RunRequest
    """With its team's options filled in. Each case replaces its message."""

    @property
    def agents(self) -> list[AgentConfig]:
        """The configured agents that can take part, with the backends of any fallback among them."""
        configured = {name_key(agent.name): agent for agent in self.settings.agents}
        leaders = [self.request.main_agent_name or DEFAULT_LEADER] if self.request.strategy == LEADER else []
        names, found = [*leaders, *self.request.agent_names], {}
        while names:
            if (key := name_key(names.pop(0))) in configured and key not in found:
                found[key] = configured[key].with_inline_backends()
                names += (backend for each in found[key] for backend in each.backends if isinstance(backend, str))
        return [agent for agents in found.values() for agent in agents]

    @property
    def models(self) -> list[ModelConfig]:
        """The configured models that its agents call first."""
        request, settings = self.request, self.settings
        override = request.specialist_model or (None if request.strategy == LEADER else request.model)
        names = [override or agent.model for agent in self.agents if agent.kind == "model"]
        if request.strategy == LEADER:
            key = name_key(request.main_agent_name or DEFAULT_LEADER)
            names.append(
                request.model or next((each.model for each in self.agents if name_key(each.name) == key), None)
            )
        default = choose_model(settings.models, settings.default_model).name
        return [model for model in settings.models if model.name in {name or default for name in names}]

    @property
    def secrets(self) -> list[str]:
        """All that its config keeps secret, such as keys and tokens."""
        return list(_secrets_in(self.settings))

    def fingerprint(self) -> str:
        """Return a hash of all that shapes its answers. Its name is no part of that, nor is any key."""
        request, settings, agents = self.request, self.settings, self.agents
        leads = request.strategy == LEADER
        models = [each for model in self.models for each in (model, *fallbacks_of(model, settings.models))]
        skills = {name_key(name) for agent in agents for name in agent.skills} | ({ORCHESTRATION} if leads else set())
        servers = {str(tool).partition(".")[0] for agent in agents for tool in agent.tools}

        def dumped(configs: Iterable[Any], exclude: set[str] = _NOT_OF_THE_ANSWER) -> list[Any]:
            # Without the defaults, so that a key which a later release adds changes nothing.
            return [each.model_dump(mode="json", exclude_defaults=True, exclude=exclude) for each in configs]

        return digest(
            dumped([request], {"message", "team"}),
            dumped(agents),
            dumped(models),
            dumped(server for server in settings.tool_servers if server.name in servers),
            {key: [skill.description, skill.instructions] for key, skill in settings.skills.items() if key in skills},
            [settings.language, *dumped([settings.upstream])] if leads else dumped([settings.coordinator]),
            settings.limits.model_dump(include=_LIMITS_OF_THE_ANSWER, exclude_defaults=True),
            settings.demo,
        )


def _secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        secret = value.get_secret_value().strip()
        yield from (secret, secret.rpartition(" ")[2])  # A header may hold `Bearer` before its token.
    elif isinstance(value, BaseModel | dict | list):
        for inner in value if isinstance(value, list) else dict(value).values():
            yield from _secrets_in(inner)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def parse_entry(written: str) -> ContenderEntry:
    """Read a contender of the command line, such as `strategy=debate,rounds=2,agent_names=a,b`."""
    pairs = [part.partition("=") for part in _BEFORE_A_KEY.split(written)]
    if not all(value.strip() for _, _, value in pairs):
        raise ConfigError(
            f"{written!r} is no contender. Write agent=NAME, team=NAME, strategy=NAME or config=FILE. "
            "A file of contenders goes after --contenders."
        )
    if len(fields := {key.strip(): value.strip() for key, _, value in pairs}) < len(pairs):
        raise ConfigError(f"{written}: a key is there twice. Put a space between two contenders.")
    return _entry({"name": written} | fields, written)


def read_entries(file: Path) -> list[ContenderEntry]:
    """Read a file with a list under `contenders`. The path of a config starts at that file's folder."""
    try:
        listed = load_config(file).get("contenders")
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}. Check the path and its permissions.") from None
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise ConfigError(f"{file}: put a list under `contenders`, and start each entry with `- name:`.")
    entries = [_entry(each, f"{file}: contenders[{place}]") for place, each in enumerate(listed)]
    return [each.model_copy(update={"config": each.config and file.parent / each.config}) for each in entries]


def _entry(fields: Mapping[str, Any], where: str) -> ContenderEntry:
    """An unknown key is refused: ignoring it would compare something other than what was meant."""
    known = [*ContenderEntry.model_fields, *Budget.model_fields]
    if "agents" in fields:  # The flag of `muster ask`. Its nearest key is `agent`, which means something else.
        raise ConfigError(f"{where}: 'agents' is no option of a contender. Did you mean agent_names?")
    if unknown := next((str(key) for key in fields if key not in known), None):
        [nearest] = get_close_matches(unknown.lower(), known, n=1, cutoff=0)
        raise ConfigError(f"{where}: {unknown!r} is no option of a contender. Did you mean {nearest}?")
    if limits := {key: fields[key] for key in Budget.model_fields if key in fields}:
        if "budget" in fields:
            raise ConfigError(f"{where}: put {', '.join(limits)} under `budget`, with the other limits.")
        fields = {**fields, "budget": limits}
    entry = validated(ContenderEntry, fields, lambda problem: ConfigError(f"{where}: {problem}"))
    if entry.agent and (other := {"team", "strategy", "agent_names"} & entry.model_fields_set):
        raise ConfigError(f"{where}: `agent` is one agent alone, so it does not go with `{min(other)}`.")
    return entry


def demo_entries(settings: Settings) -> list[ContenderEntry]:
    """Return one agent alone, a leader's team and a debate."""
    alone = [ContenderEntry(name=f"agent={agent.name}", agent=agent.name) for agent in settings.agents[:1]]
    return [*alone, parse_entry("strategy=leader"), parse_entry("strategy=debate,rounds=1")]


def contenders_of(entries: Sequence[ContenderEntry], settings_of: Callable[[Path | None], Settings]) -> list[Contender]:
    """Give each entry its config and its team. Raises `ConfigError`."""
    if len(entries) < 2:
        raise ConfigError("Give two or more contenders, as in `agent=analyst team=desk`, or a file with --contenders.")
    names = [entry.name for entry in entries]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ConfigError(f"Two contenders are called {twice!r}. Give one another name, as in {twice},name=again.")
    contenders = []
    for entry in entries:
        settings = settings_of(entry.config)
        try:
            request = _request(entry, settings)
        except DSMAError as error:
            raise ConfigError(f"{entry.name}: {error}") from None
        contenders.append(Contender(entry.name, settings, request))
    return contenders


def _request(entry: ContenderEntry, settings: Settings) -> RunRequest:
    fields = entry.model_dump(exclude_unset=True, exclude={"name", "config", "agent"}) | {"message": entry.name}
    if entry.agent:
        fields |= {"strategy": Broadcast.name, "agent_names": [entry.agent]}
    if entry.model:
        fields.setdefault("specialist_model", entry.model)
    request = apply_named_team(validated(AnyLengthRequest, fields, ConfigError), settings.teams)
    if request.approve_plans:
        raise ConfigError("nobody is there to approve its plans. Give this contender approve_plans=false.")
    leads = request.strategy == LEADER
    everyone = [agent.name for agent in settings.agents if not leads or can_specialise(agent.name, agent.skills)]
    # A cached reply would make repeats agree, and would cost nothing.
    uncached = {} if leads else {"cache": False}
    return request.model_copy(update={"agent_names": request.agent_names or everyone} | uncached)
