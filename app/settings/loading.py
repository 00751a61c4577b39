"""Finds the config file and turns it, with its `.env`, its skills and the environment, into settings.

`load_dotenv` would pass over `NAME:value` in silence, let an empty line undo a filled one, and expand `${...}` inside
single quotes, where shells and Compose do not.
"""

import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

from dotenv.parser import Binding, parse_stream
from dotenv.variables import parse_variables
from pydantic import ValidationError
from pydantic_settings import SettingsError

from app.settings.checks import (
    doubtful_entries,
    ignored_options,
    misspelt_variables,
    unfilled_variables,
    unknown_keys,
    wrong_references,
    wrong_values,
)
from app.settings.schema import Config, HistorySettings, Limits, Settings, Token, UpstreamSettings, from_home
from muster.agents.kinds import AgentConfig
from muster.agents.skills import BUNDLED_SKILLS, read_skills
from muster.config.file import load_config, translate_aliases, without_blanks
from muster.exceptions import ConfigError
from muster.messages import ORCHESTRATION
from muster.security import Role, TokenAuthenticator
from muster.validation import name_key, split_commas, validated

_dotenv_logger = logging.getLogger("app.settings.dotenv")

_MAX_WORKERS = 256

logger = logging.getLogger(__name__)

_APP = Path(__file__).parent.parent
# A wheel carries `config.yaml` inside the package. In a checkout it lies beside it.
PACKAGED = _APP / "packaged" if (_APP / "packaged").is_dir() else _APP.parent

DEMO_PAIR = [
    AgentConfig(name="alpha", message_template="alpha received: {msg}"),
    AgentConfig(name="beta", message_template="beta processed: {msg}"),
]


def read_dotenv(file: Path) -> None:
    """A variable that is set keeps its value. An empty one counts as unset, as it does everywhere in the config."""
    if file.is_dir() or not file.exists():  # A folder of this name is somebody's virtual environment.
        return
    values: dict[str, str] = {}
    for binding in parse_stream(StringIO(_text_of(file))):
        name = binding.key
        if binding.error or (name and (binding.value is None or not re.fullmatch(r"[\w.-]+", name))):
            _dotenv_logger.warning("%s: line %d is ignored. Write it as NAME=value.", file, _line_of(binding))
        elif name and (value := _value_of(binding, values)):
            if values.get(name, value) != value:
                _dotenv_logger.warning(
                    "%s: %s is there twice, and line %d counts. Remove one.", file, name, _line_of(binding)
                )
            values[name] = value
    os.environ.update({name: value for name, value in values.items() if not os.environ.get(name)})


def _text_of(file: Path) -> str:
    refusal = ConfigError(f"{file}: this is not UTF-8 text. Save it as UTF-8.")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise refusal from None
    if "\0" in text:  # No variable can hold one.
        raise refusal
    return text


def _value_of(binding: Binding, earlier: dict[str, str]) -> str:
    if binding.original.string.partition("=")[2].lstrip().startswith("'"):
        return binding.value or ""
    known = earlier | {name: value for name, value in os.environ.items() if value}
    return "".join(part.resolve(known) for part in parse_variables(binding.value or ""))


def _line_of(binding: Binding) -> int:
    """The parser counts from the blank lines before it."""
    text, line = binding.original
    return line + text.removesuffix(text.lstrip()).count("\n")


def with_mocks(settings: Settings, names: str) -> Settings:
    """The coordinator's team becomes a mock for each of the names, which are parted by commas."""
    return settings.model_copy(update={"team": [AgentConfig(name=name) for name in split_commas(names)]})


def with_history(settings: Settings, **given: Any) -> Settings:
    """Keywords are those of `HistorySettings`. None leaves one as it is."""
    return settings.model_copy(update={"history": _changed(settings.history, given)})


def with_limits(settings: Settings, **given: Any) -> Settings:
    return settings.model_copy(update={"limits": _changed(settings.limits, given)})


def for_server(settings: Settings, token: str | None = None, roles: Mapping[str, str] | None = None) -> Settings:
    """With the variables that only an HTTP server reads, and the tokens that were given, which beat them.

    A lone token is an admin's, and counts only where no role has one. Each is the caller `role:<role>`.
    """
    by_role = _roles_in_environment() | dict(roles or {})
    if not by_role and (lone := token or os.environ.get("DS_AGENT_TOKEN")):
        by_role = {Role.ADMIN: lone}
    try:
        checked = TokenAuthenticator(by_role).tokens
        entries = [{"name": f"role:{role}", "role": role, "token": checked[role]} for role in reversed(checked)]
        # Of two entries with one token the later counts, and that is to be the higher role.
        given = [validated(Token, entry, ValueError) for entry in entries]
    except ValueError as error:
        raise ConfigError(f"--token, --role or their variables: {error}") from None
    auth = settings.auth.model_copy(update={"tokens": [*settings.auth.tokens, *given]})
    history = os.environ.get("DS_HISTORY_FILE", "").strip() or None
    return with_history(settings.model_copy(update={"auth": auth}), file=history)


def worker_count(flag: int | None) -> int:
    """From `--workers`, else from its variable. Call it once the settings are loaded, and `.env` with them."""
    written = str(flag or os.environ.get("MUSTER_WORKERS", "").strip() or 1)
    if not (written.isdecimal() and len(written) < 10 and 1 <= int(written) <= _MAX_WORKERS):
        raise ConfigError(f"--workers, or MUSTER_WORKERS, takes a whole number from 1 to {_MAX_WORKERS}.")
    return int(written)


def roles_of(flags: Sequence[str]) -> dict[str, str]:
    """From the values of `--role`."""
    if any(":" not in flag for flag in flags):
        raise ConfigError("--role takes ROLE:TOKEN, as in --role user:s3cret.")
    return {role.strip().lower(): token for role, _, token in (flag.partition(":") for flag in flags)}


def _roles_in_environment() -> dict[str, str]:
    try:
        return {**json.loads(os.environ.get("DS_AGENT_ROLES", "").strip() or "{}")}
    except (ValueError, TypeError):
        raise ConfigError('DS_AGENT_ROLES must be a JSON object, as in {"user": "s3cret"}.') from None


def _changed(section: HistorySettings | Limits, given: Mapping[str, Any]) -> HistorySettings | Limits:
    changes = {key: value for key, value in given.items() if value is not None}
    return validated(type(section), dict(section) | changes, ConfigError)


def load_settings(
    config: Path | None = None, data_dir: Path | None = None, *, demo: bool = False, look_here: bool = True
) -> Settings:
    """Settings for a command's flags. Doubts are logged; `ConfigError` names file, key and remedy.

    Without `look_here`, a `config.yaml` in the working folder is not taken for ours.
    """
    chosen = from_home(config) if config else _chosen_file(look_here)
    file = chosen or PACKAGED / "config.yaml"
    # Nobody keeps a `.env` inside an installed package, so there the working folder's serves.
    folder = chosen.parent if chosen else Path()
    try:
        read_dotenv(folder / ".env")
        written = translate_aliases(load_config(file))
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}. Check the path and its permissions.") from None

    for warning in unknown_keys(written, Config):
        logger.warning("%s: %s", file, warning)
    for warning in misspelt_variables():
        logger.warning("%s", warning)
    content = without_blanks(written)
    if not content.get("models"):
        content["models"] = load_config(PACKAGED / "config.yaml").get("models", [])
    checked = _validated(content, file)
    needed = {ORCHESTRATION, *(name_key(skill) for agent in checked.agents for skill in agent.skills)}
    skills = read_skills(BUNDLED_SKILLS, *([folder / "skills"] if chosen else []), needed=needed)
    _refuse(file, wrong_references(checked, skills))
    for doubt in (*doubtful_entries(checked), *ignored_options(content.get("agents"))):
        logger.warning("%s: %s", file, doubt)

    home = from_home(data_dir) if data_dir else checked.data_dir
    values: dict[str, Any] = dict(checked) | {"data_dir": home}
    if demo:
        values |= {"data_dir": home / "demo", "database_url": None, "upstream": UpstreamSettings()}
    team = DEMO_PAIR if demo and not config else None
    return Settings.model_construct(**values, demo=demo, team=team, skills=skills, file=file, is_packaged=not chosen)


def _chosen_file(look_here: bool) -> Path | None:
    if named := os.environ.get("MUSTER_CONFIG", "").strip():
        return from_home(named)
    return Path("config.yaml") if look_here and Path("config.yaml").exists() else None


def _validated(content: dict[str, Any], file: Path) -> Config:
    _refuse(file, list(unfilled_variables(content)))
    try:
        return Config(**{key: value for key, value in content.items() if key in Config.model_fields})
    except ValidationError as error:
        raise ConfigError("\n".join(f"{file}: {problem}" for problem in wrong_values(error))) from None
    except RuntimeError:  # From the default data folder.
        raise ConfigError("This user has no home folder. Set HOME or MUSTER_DATA_DIR.") from None
    except SettingsError as error:
        variable = "MUSTER_" + str(error).split('"')[1].upper()
        raise ConfigError(f"{variable}, or a variable under it, is not JSON. Write a list or a section so.") from None


def _refuse(file: Path, problems: list[str]) -> None:
    if problems:
        raise ConfigError("\n".join(f"{file}: {problem}" for problem in problems))
