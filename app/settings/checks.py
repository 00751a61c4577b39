"""Says what is wrong with a config: misspelt keys, bad values, and entries that do not fit together.

No message quotes a value, which may be a secret.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from typing import Any, get_args, get_origin

from pwdlib.hashers.argon2 import Argon2Hasher
from pydantic import BaseModel, ValidationError

from app.bodies import STRATEGIES
from app.settings.schema import UPSTREAM_KEYS, Config, UpstreamSettings
from muster.agents.backend import HandlerBackend
from muster.agents.builder import AgentBuilder
from muster.agents.kinds import UNINTENDED_MOCK, AgentConfig, is_unintended_mock, used_options
from muster.exceptions import ConfigError
from muster.models.config import VARIABLE, fallbacks_of
from muster.tools.server import ToolServers
from muster.validation import name_key, path_of

Location = Sequence[str | int]

# An unset key fails only the calls that need it, and prose or a script may well hold a `${...}` of its own.
_MAY_STAY_UNFILLED = {"api_key", "args", "system_prompt", "description", "message_template"}

_IN_PLAIN_WORDS = {
    "missing": "This is required, and has no value",
    "string_type": "This should be text. Put it in quotes",
    "path_type": "This should be a path. Put it in quotes",
    "int_parsing": "This should be a whole number, in digits alone, as in 1000",
    "float_parsing": "This should be a number, in digits alone, as in 1.5",
    "bool_parsing": "This should be true or false",
    "list_type": "This should be a list. Put it in [brackets], or begin each entry with a dash",
    "model_type": "This should be keys with their values, as in {{key: value}}",
    "too_short": "This is too short. Its least length is {min_length}",
    "ip_any_network": "This should be an address, or a network such as 10.0.0.0/8",
}

_DATABASE_URL = re.compile(
    r"sqlite:///(?!:memory:)[^?]+"
    r"|postgres(ql)?(\+psycopg)?://([^@/]*@)?([^@/:?]*|\[[\w:]+\])(:\d{1,5})?(/[^@?]*)?(\?[^@]*)?"
)

_THIS_MACHINE = {"localhost", "127.0.0.1", "[::1]"}


def unknown_keys(content: Any, section: type[BaseModel], at: Location = ()) -> Iterator[str]:
    if isinstance(content, list):
        for index, item in enumerate(content):
            yield from unknown_keys(item, section, (*at, index))
    elif isinstance(content, dict) and section.model_config.get("extra") != "allow":
        for key, value in content.items():
            if key not in section.model_fields:
                yield _about_unknown(str(key), value, section.model_fields, at)
            elif inner := section_in(section.model_fields[key].annotation):
                yield from unknown_keys(value, inner, (*at, key))


def _about_unknown(key: str, value: object, known: Collection[str], at: Location) -> str:
    """Between braces, YAML takes `token:abc`, `token abc` and the rest of `token: abc,def` for keys without a value."""
    name, separator = re.split(r"([:=\s]|$)", key, maxsplit=1)[:2]
    if separator == ":":
        return f"{path_of((*at, name))} is ignored, as it has no space after its colon. Add one."
    if separator and name in known:
        return f"{path_of((*at, name))} is ignored, as it has no colon. Write it as `{name}: value`."
    if at and value is None and not get_close_matches(key, known):
        return f"{path_of(at)} has a word that is no key, and is ignored. Put a value that has a comma in quotes."
    nearest = get_close_matches(key, known, n=1, cutoff=0.7)
    hint = f"The nearest is {nearest[0]}." if nearest else "docs/config.md lists the keys."
    return f"{path_of((*at, key))} is not a known key, and is ignored. {hint}"


def variable_names(section: type[BaseModel] = Config, prefix: str = "MUSTER_") -> Iterator[str]:
    """The variable for each key of the config. A list is set as a whole."""
    for key, field in section.model_fields.items():
        yield prefix + key.upper()
        if (inner := section_in(field.annotation)) and get_origin(field.annotation) is not list:
            yield from variable_names(inner, f"{prefix}{key.upper()}__")


def misspelt_variables() -> Iterator[str]:
    """Only near misses: Kubernetes, and the user's own `${...}`, may well have other variables with our prefix."""
    known = {name.removeprefix("MUSTER_") for name in variable_names()}
    for variable in sorted(os.environ):
        name = variable.removeprefix("MUSTER_").upper()
        is_unknown = variable.startswith("MUSTER_") and name not in known
        if is_unknown and (nearest := get_close_matches(name, known, n=1, cutoff=0.85)):
            yield f"{variable} is not a known variable, and is ignored. The nearest is MUSTER_{nearest[0]}."


def unfilled_variables(content: Any, at: Location = ()) -> Iterator[str]:
    if isinstance(content, dict | list):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            if key not in _MAY_STAY_UNFILLED:
                yield from unfilled_variables(value, (*at, key))
    elif isinstance(content, str) and (unfilled := VARIABLE.search(content)):
        yield f"{path_of(at)}: the variable {unfilled['name']} is not set. Set it in the environment or in .env."


def wrong_values(error: ValidationError) -> Iterator[str]:
    for problem in error.errors():
        said = problem["msg"].removeprefix("Value error, ")
        said = _IN_PLAIN_WORDS.get(problem["type"], "").format_map(problem.get("ctx", {})) or said
        key = path_of(problem["loc"])
        if variable := _source_of(problem["loc"]):
            is_quoted = os.environ[variable].startswith(("'", '"'))
            key, said = f"{key} (from {variable})", f"{said}. Leave out its quotes" if is_quoted else said
        yield f"{key}: {said}."


def _source_of(location: Location) -> str | None:
    """The variable that has set this key, or the section or list that it is in."""
    names = ("MUSTER_" + "__".join(map(str, location[:depth])).upper() for depth in range(len(location), 0, -1))
    return next((name for name in names if os.environ.get(name)), None)


def section_in(annotation: Any) -> type[BaseModel] | None:
    candidates = (annotation, *get_args(annotation))
    return next((c for c in candidates if isinstance(c, type) and not get_args(c) and issubclass(c, BaseModel)), None)


def wrong_references(config: Config, skills: Collection[str]) -> list[str]:
    """What only shows between entries: names that repeat, and names that stand for nothing."""
    models = [model.name for model in config.models]
    problems = [
        *_repeats("models", models),
        *_repeats("auth.users", (user.username for user in config.auth.users)),
        *_repeats("teams", (name_key(team.name) for team in config.teams)),
        *_repeats("webhooks", (webhook.name for webhook in config.webhooks)),
        *_wrong_in_teams(config),
        *_wrong_teammates(config),
        *_missing_for(config.upstream),
        *_unbuildable(config),
    ]
    if (config.coordinator.rounds or 0) > config.limits.rounds:
        problems.append(f"coordinator.rounds: at most {config.limits.rounds}. Lower it, or raise limits.rounds.")
    # DeerFlow has models and skills of its own, and every server has agents of its own.
    if config.upstream.kind != "deerflow":
        problems += unknown_to_upstream(config, models, skills)
    for index, user in enumerate(config.auth.users):
        if not Argon2Hasher.identify(user.password_hash.get_secret_value()):
            problems.append(f"auth.users[{index}].password_hash: not a hash. Make one with `muster hash-password`.")
    if len({token.token for token in config.auth.tokens}) < len(config.auth.tokens):
        problems.append("auth.tokens: two entries have the same token. Give each its own.")
    if config.database_url and not _DATABASE_URL.fullmatch(config.database_url.get_secret_value()):
        problems.append(
            "database_url: use sqlite:///FILE or postgresql://USER:PASSWORD@HOST:PORT/NAME, or leave it out. "
            "In a password, write @ as %40 and / as %2F."
        )
    return problems


def unknown_to_upstream(config: Config, models: Collection[str], skills: Collection[str]) -> list[str]:
    problems = _strangers("default_model", [config.default_model], models)
    for index, team in enumerate(config.teams):
        problems += _strangers(f"teams[{index}]", [team.model, team.specialist_model], models)
    for index, agent in enumerate(config.agents):
        if agent.kind == "model":
            problems += _strangers(f"agents[{index}].model", [agent.model], models)
            problems += _strangers(f"agents[{index}].skills", map(name_key, agent.skills), skills)
    return problems


def doubtful_entries(config: Config) -> Iterator[str]:
    kind = config.upstream.kind
    for key in sorted(config.upstream.model_fields_set - UPSTREAM_KEYS[kind]):
        yield f"upstream.{key} is ignored, as upstream.kind is {kind}."
    if (jwt := config.auth.jwt) and jwt.jwks_url.scheme == "http" and jwt.jwks_url.host not in _THIS_MACHINE:
        yield "auth.jwt.jwks_url is plain HTTP, so whoever is on that network can forge logins. Use https."
    for index, agent in enumerate(config.agents):
        if agent.tools and kind == "deerflow":
            yield f"agents[{index}].tools count only in the coordinator. On DeerFlow's threads, agents have DeerFlow's."
    for name, count in Counter(name_key(agent.name) for agent in config.agents).items():
        if count > 1:
            yield f"agents: {name!r} is there twice, and a leader's team gets only the last. Rename one."


def ignored_options(agents: Any) -> Iterator[str]:
    """Of the config's `agents` as they are written: the known keys that an entry's kind does not use."""
    for index, entry in enumerate(agents if isinstance(agents, list) else ()):
        if not isinstance(entry, dict):
            continue
        used = used_options(entry)
        ignored = [key for key, value in entry.items() if value and key in AgentConfig.model_fields and key not in used]
        if is_unintended_mock(entry):
            yield f"agents[{index}] ({entry.get('name')}) {UNINTENDED_MOCK}"
        else:
            yield from (f"agents[{index}].{key} is ignored, as its kind is {used['kind']}." for key in ignored)


def _unbuildable(config: Config) -> Iterator[str]:
    # An agent's own model has a check of its own, as it may be one of the upstream's.
    agents = [agent.model_copy(update={"model": None}) for agent in config.agents]
    key = "models"
    try:
        for model in config.models:
            fallbacks_of(model, config.models)
        key = "tool_servers"
        servers, key = ToolServers.of(config.tool_servers), "agents"
        AgentBuilder(config.models, tool_servers=servers, teams=lambda _: HandlerBackend(str)).build_all(agents)
    except ConfigError as error:
        yield f"{key}: {error}"


def _wrong_in_teams(config: Config) -> Iterator[str]:
    agents = [name_key(agent.name) for agent in config.agents]
    for index, team in enumerate(config.teams):
        yield from _strangers(f"teams[{index}].strategy", [team.strategy], STRATEGIES)
        yield from _strangers(f"teams[{index}].webhook", [team.webhook], [each.name for each in config.webhooks])
        if config.upstream.kind == "embedded":  # Any other has agents of its own.
            yield from _strangers(f"teams[{index}].agent_names", map(name_key, team.agent_names), agents)
        if max(team.max_rounds or 0, team.rounds or 0) > config.limits.rounds:
            yield f"teams[{index}]: at most {config.limits.rounds} rounds. Lower that, or raise limits.rounds."


def _wrong_teammates(config: Config) -> Iterator[str]:
    """Of the agents that are teams. Their members must be configured, and must not lead back to them."""
    teams, agents = {name_key(each.name): each for each in config.teams}, [name_key(a.name) for a in config.agents]
    needs: dict[str, list[str]] = {}
    for index, agent in enumerate(config.agents):
        entries = agent.with_inline_backends()
        needed = needs[name_key(agent.name)] = [name_key(b) for e in entries for b in e.backends if isinstance(b, str)]
        for name in (name_key(each.team) for each in entries if each.team):
            yield from _strangers(f"agents[{index}].team", [name], teams)
            if team := teams.get(name):
                needed += (members := list(map(name_key, team.agent_names)))
                needed += [name_key(team.main_agent_name)] if team.main_agent_name else []
                yield from _strangers(f"agents[{index}].team: among its agent_names", members, agents)
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as cycle:
        if any(each.team for agent in config.agents for each in agent.with_inline_backends()):
            path = " -> ".join(reversed(cycle.args[1]))
            yield f"agents: a team would be its own teammate, by {path}. Break the cycle."


def _missing_for(upstream: UpstreamSettings) -> Iterator[str]:
    if upstream.kind != "embedded" and not upstream.url:
        yield f"upstream.url: {upstream.kind} needs one, such as http://127.0.0.1:2026."
    if upstream.url and (upstream.url.query or upstream.url.fragment):
        yield "upstream.url: leave out the part from ? or # on."
    if upstream.kind == "deerflow" and upstream.password and not upstream.username:
        yield "upstream.username: a password needs one. Give the service account's email address."
    if upstream.kind == "deerflow" and upstream.auth == "cookie" and upstream.username and not upstream.password:
        yield "upstream.password: the service account needs one."
    if upstream.kind == "langgraph" and upstream.api_key:
        yield from unfilled_variables(upstream.api_key.get_secret_value(), ("upstream", "api_key"))


def _repeats(key: str, names: Iterable[str]) -> list[str]:
    return [f"{key}: {name!r} is there twice. Rename one." for name, count in Counter(names).items() if count > 1]


def _strangers(key: str, names: Iterable[str | None], known: Collection[str]) -> list[str]:
    choices = ", ".join(known) or "none is configured"
    return [f"{key}: {name!r} is unknown. Use one of: {choices}." for name in names if name and name not in known]
