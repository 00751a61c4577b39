"""Reads a config file, including one with other products' names for Muster's keys, or an MCP host's format."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from muster.exceptions import ConfigError
from muster.models.config import VARIABLE
from muster.validation import without_repeats

_SERVER_BLOCKS = ("tool_servers", "mcpServers", "mcp_servers")
_MODEL_ALIASES = {
    **dict.fromkeys(("api_base", "openai_api_base", "baseUrl", "baseURL", "azure_endpoint"), "base_url"),
    **dict.fromkeys(("apiKey", "openai_api_key", "gemini_api_key", "google_api_key"), "api_key"),
}
_ALIASES = {
    "models": _MODEL_ALIASES
    | {"supports_vision": "vision", "default_headers": "headers", "context_window": "context_tokens"},
    "agents": _MODEL_ALIASES
    | dict.fromkeys(("soul", "instructions", "system_message", "systemPrompt"), "system_prompt"),
    "tool_servers": {"serverUrl": "url", "httpUrl": "url"},
}
_DROPPED_SERVER_KEYS = ("type", "transport", "enabled", "disabled")
"""Keys of a tool server that are dropped: they repeat what `command` or `url` implies, or turn the server off."""

_NOT_DECIMAL = re.compile(r"[-+]?0[\d_]|.*:")
_CREDENTIAL = re.compile(r"(api_?key|api_base|url|endpoint|headers|^env)$", re.I)
_FOREIGN_VARIABLE = re.compile(r"^(\w+ )?(?:\$|\$\{env:|os\.environ/)([A-Z_][A-Z0-9_]*)\}?$")
"""How DeerFlow, VS Code and LiteLLM refer to a variable.

Only `_CREDENTIAL` keys use it, as a password may look alike.
"""


def translate_aliases(config: Mapping[str, Any]) -> dict[str, Any]:
    """Rename other products' keys to Muster's. If an entry has both names, the alias stays as an unknown key."""
    translated = {key: value for key, value in config.items() if key not in _SERVER_BLOCKS[1:]}
    blocks = [_servers_in(config[key]) for key in _SERVER_BLOCKS if config.get(key)]
    if blocks and all(isinstance(block, list) for block in blocks):
        translated["tool_servers"] = [server for block in blocks for server in block]
    elif blocks:
        # Validation will refuse this.
        translated["tool_servers"] = next(block for block in blocks if not isinstance(block, list))
    for section, names in _ALIASES.items():
        if isinstance(entries := translated.get(section), list):
            translated[section] = [_renamed(entry, names) for entry in entries]
    return translated


def _servers_in(block: Any) -> Any:
    if isinstance(block, dict) and len(block) == 1 and "mcpServers" in block:
        block = block["mcpServers"]
    if isinstance(block, dict) and all(isinstance(entry, dict) for entry in block.values()):
        block = [{"name": name} | entry for name, entry in block.items()]
    if not (isinstance(block, list) and all(isinstance(entry, dict) for entry in block)):
        return block
    wanted = (entry for entry in block if entry.get("enabled") is not False and entry.get("disabled") is not True)
    return [{key: value for key, value in entry.items() if key not in _DROPPED_SERVER_KEYS} for entry in wanted]


def _renamed(entry: Any, names: Mapping[str, str]) -> Any:
    if not isinstance(entry, dict):
        return entry
    return {names[key] if key in names and names[key] not in entry else key: value for key, value in entry.items()}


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
    """A YAML loader that refuses duplicate keys. With PyYAML, a second `agents:` would silently replace the first."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem="this key is there twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Keep scalars as written.

        YAML would make `0123` 83, `12:30` 750, `3.10` 3.1 and `2026-01-31` a date, even in an API key or a name.
        """
        kind = node.tag.rpartition(":")[2]
        if kind == "timestamp" or (kind in ("int", "float") and _NOT_DECIMAL.match(str(node.value))):
            return node.value
        value = super().construct_object(node, deep)
        if kind in ("int", "float") and str(value) != node.value:
            value = _Int(value) if kind == "int" else _Float(value)
            value.written = node.value
        return value


def load_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a YAML or JSON file, and fill in `${VAR}` and `${VAR:-default}` from the environment.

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
    """Describe what is wrong in a file, without the quoted content in YAML's own message, which may be a secret."""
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


def _filled(value: object, levels_left: int = 500, *, is_credential: bool = False) -> object:
    if not levels_left:  # Python 3.13.0 does not stop this recursion by itself.
        raise RecursionError
    if isinstance(value, str):
        return VARIABLE.sub(_variable, _FOREIGN_VARIABLE.sub(r"\1${\2}", value) if is_credential else value)
    if isinstance(value, list):
        return [_filled(item, levels_left - 1) for item in value]
    if isinstance(value, dict):
        return {
            key: _filled(item, levels_left - 1, is_credential=is_credential or bool(_CREDENTIAL.search(str(key))))
            for key, item in value.items()
        }
    return value


def _variable(match: re.Match[str]) -> str:
    fallback = match[0] if match["default"] is None else match["default"]
    return os.environ.get(match["name"]) or fallback


def without_blanks(value: Any) -> Any:
    """Drop null values, so that an empty key means its default. `extra_body` is kept, as null has a meaning there."""
    if isinstance(value, list):
        return [without_blanks(item) for item in value if item is not None]
    if isinstance(value, dict):
        return {k: v if k == "extra_body" else without_blanks(v) for k, v in value.items() if v is not None}
    return value
