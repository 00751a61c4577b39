"""Reads a config file."""

import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from muster.exceptions import ConfigError
from muster.models.model import VARIABLE


def load_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The mapping in a YAML or JSON file, with `${VAR}` and `${VAR:-default}` filled in from the environment.

    A variable that is unset or empty, and has no default, stays as written.
    """
    file = Path(path)
    suffix = file.suffix.lower()
    if suffix not in (".yaml", ".yml", ".json"):
        raise ConfigError(f"{file}: a config file's name must end in .yaml, .yml or .json.")
    content = file.read_bytes()
    try:
        config = json.loads(content) if suffix == ".json" else yaml.safe_load(content)
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{file}: {describe_syntax_error(error)}") from None
    if config is None:
        return {}
    if not isinstance(config, dict):
        raise ConfigError(f"{file}: the top level must be a mapping of keys to values.")
    return {str(key): _filled(value) for key, value in config.items()}


def describe_syntax_error(error: Exception) -> str:
    """Where a file is wrong. YAML's own message quotes the line, which may hold a key."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}. Check the indentation and quotes there."
    if isinstance(error, yaml.reader.ReaderError | UnicodeError):
        return "this is not UTF-8 text. Save it as UTF-8."
    return f"{error}."


def _filled(value: object) -> object:
    if isinstance(value, str):
        return VARIABLE.sub(_variable, value)
    if isinstance(value, list):
        return [_filled(item) for item in value]
    if isinstance(value, dict):
        return {key: _filled(item) for key, item in value.items()}
    return value


def _variable(match: re.Match[str]) -> str:
    fallback = match[0] if match["default"] is None else match["default"]
    return os.environ.get(match["name"]) or fallback
