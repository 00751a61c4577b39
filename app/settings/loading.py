"""Finds the config file and turns it, with its `.env`, its skills and the environment, into settings."""

import logging
import os
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import SettingsError

from app.settings.checks import doubtful_entries, ignored_options, wrong_references
from app.settings.dotenv import read_dotenv
from app.settings.schema import Config, Settings, UpstreamSettings
from app.settings.spelling import misspelt_variables, unfilled_variables, unknown_keys, wrong_values
from app.settings.values import from_home
from muster.agents.kinds import AgentConfig
from muster.agents.skills import BUNDLED_SKILLS, read_skills
from muster.config.dialects import translate_aliases
from muster.config.file import load_config, without_blanks
from muster.exceptions import ConfigError
from muster.messages import ORCHESTRATION
from muster.validation import name_key

logger = logging.getLogger(__name__)

_APP = Path(__file__).parent.parent
# A wheel carries `config.yaml` inside the package. In a checkout it lies beside it.
PACKAGED = _APP / "packaged" if (_APP / "packaged").is_dir() else _APP.parent

DEMO_PAIR = [
    AgentConfig(name="alpha", message_template="alpha received: {msg}"),
    AgentConfig(name="beta", message_template="beta processed: {msg}"),
]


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
