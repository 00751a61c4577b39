"""Reads a config file."""

import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from muster.exceptions import ConfigError
from muster.models.config import VARIABLE
from muster.plain_json import without_repeats

_NOT_DECIMAL = re.compile(r"[-+]?0[\d_]|.*:")
_CREDENTIAL = re.compile(r"(api_?key|api_base|url|endpoint|headers|^env)$", re.I)
_OTHERS_VARIABLE = re.compile(r"^(\w+ )?(?:\$|\$\{env:|os\.environ/)([A-Z_][A-Z0-9_]*)\}?$")
"""How DeerFlow, VS Code and LiteLLM name a variable. It counts only in those keys, as a password may begin so."""


class _AsWritten:
    """A number that keeps its spelling where text is wanted."""

    written: str

    def __str__(self) -> str:
        return self.written


class _Int(_AsWritten, int):
    pass


class _Float(_AsWritten, float):
    pass


class Loader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, so a second `agents:` would silently replace the first."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem="this key is there twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """YAML would also make `0123` 83, `12:30` 750, `3.10` 3.1 and `2026-01-31` a date, in a key or a name too."""
        kind = node.tag.rpartition(":")[2]
        if kind == "timestamp" or (kind in ("int", "float") and _NOT_DECIMAL.match(str(node.value))):
            return node.value
        value = super().construct_object(node, deep)
        if kind in ("int", "float") and str(value) != node.value:
            value = _Int(value) if kind == "int" else _Float(value)
            value.written = node.value
        return value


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
        config = _filled(_read_json(content) if suffix == ".json" else yaml.load(content, Loader))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: {describe(error)}") from None
    if config is None:
        return {}
    if not isinstance(config, dict):
        raise ConfigError(f"{file}: the top level must be a mapping of keys to values.")
    return {str(key): value for key, value in config.items()}


def _read_json(content: bytes) -> object:
    return json.loads(content, object_pairs_hook=without_repeats)


def describe(error: Exception) -> str:
    """Where a file is wrong. YAML's own message quotes what it found there, which may be a secret."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        problem = re.sub(r" '[^'<][^']{2,}'", "", error.problem or "")
        return f"line {error.problem_mark.line + 1}: {problem}. Check the indentation and quotes there."
    if isinstance(error, json.JSONDecodeError):
        return f"line {error.lineno}: {error.msg}. JSON has no comments, and no comma after a last entry."
    if isinstance(error, RecursionError):
        return "this is nested too deeply, or an alias holds itself."
    if isinstance(error, yaml.reader.ReaderError | UnicodeError):
        return "this is not UTF-8 text, or has control characters. Save it as UTF-8."
    return f"{error}."


def _filled(value: object, *, is_credential: bool = False) -> object:
    if isinstance(value, str):
        return VARIABLE.sub(_variable, _OTHERS_VARIABLE.sub(r"\1${\2}", value) if is_credential else value)
    if isinstance(value, list):
        return [_filled(item) for item in value]
    if isinstance(value, dict):
        return {
            key: _filled(item, is_credential=is_credential or bool(_CREDENTIAL.search(str(key))))
            for key, item in value.items()
        }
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
