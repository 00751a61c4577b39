"""Reads a config file."""

import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from muster.exceptions import ConfigError
from muster.models.model import VARIABLE


class _Loader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, so a second `agents:` would silently replace the first."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem="this key is there twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node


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
        config = json.loads(content) if suffix == ".json" else yaml.load(content, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{file}: {_describe(error)}") from None
    if config is None:
        return {}
    if not isinstance(config, dict):
        raise ConfigError(f"{file}: the top level must be a mapping of keys to values.")
    return {str(key): _filled(value) for key, value in config.items()}


def _describe(error: Exception) -> str:
    """Where a file is wrong. YAML's own message quotes what it found there, which may be a secret."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        problem = re.sub(r" '[^'<][^']{2,}'", "", error.problem or "")
        return f"line {error.problem_mark.line + 1}: {problem}. Check the indentation and quotes there."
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


def without_blanks(value: Any) -> Any:
    """A key with nothing after it means its default. In `extra_body`, null has a meaning of its own."""
    if isinstance(value, list):
        return [without_blanks(item) for item in value if item is not None]
    if isinstance(value, dict):
        return {k: v if k == "extra_body" else without_blanks(v) for k, v in value.items() if v is not None}
    return value
