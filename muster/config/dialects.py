"""Reads config that was pasted from elsewhere: other products' names for our keys, and MCP hosts' `mcpServers`."""

from collections.abc import Mapping
from typing import Any

_SERVER_BLOCKS = ("tool_servers", "mcpServers", "mcp_servers")
_OF_MODELS = {
    **dict.fromkeys(("api_base", "openai_api_base", "baseUrl", "baseURL", "azure_endpoint"), "base_url"),
    **dict.fromkeys(("apiKey", "openai_api_key", "gemini_api_key", "google_api_key"), "api_key"),
}
_OUR_NAMES = {
    "models": _OF_MODELS
    | {"supports_vision": "vision", "default_headers": "headers", "context_window": "context_tokens"},
    "agents": _OF_MODELS | dict.fromkeys(("soul", "instructions", "system_message", "systemPrompt"), "system_prompt"),
    "tool_servers": {"serverUrl": "url", "httpUrl": "url"},
}
_SEEN_FROM_THE_REST = ("type", "transport", "enabled", "disabled")
"""Keys of a tool server that say what its `command` or its `url` tells us, or whether it counts."""


def translate_aliases(config: Mapping[str, Any]) -> dict[str, Any]:
    """Where an entry has both our name for a key and another, the other stays, as an unknown key."""
    ours = {key: value for key, value in config.items() if key not in _SERVER_BLOCKS[1:]}
    blocks = [_servers_in(config[key]) for key in _SERVER_BLOCKS if config.get(key)]
    if blocks and all(isinstance(block, list) for block in blocks):
        ours["tool_servers"] = [server for block in blocks for server in block]
    elif blocks:
        ours["tool_servers"] = next(block for block in blocks if not isinstance(block, list))  # To be refused.
    for section, names in _OUR_NAMES.items():
        if isinstance(entries := ours.get(section), list):
            ours[section] = [_renamed(entry, names) for entry in entries]
    return ours


def _servers_in(block: Any) -> Any:
    if isinstance(block, dict) and len(block) == 1 and "mcpServers" in block:
        block = block["mcpServers"]
    if isinstance(block, dict) and all(isinstance(entry, dict) for entry in block.values()):
        block = [{"name": name} | entry for name, entry in block.items()]
    if not (isinstance(block, list) and all(isinstance(entry, dict) for entry in block)):
        return block
    wanted = (entry for entry in block if entry.get("enabled") is not False and entry.get("disabled") is not True)
    return [{key: value for key, value in entry.items() if key not in _SEEN_FROM_THE_REST} for entry in wanted]


def _renamed(entry: Any, names: Mapping[str, str]) -> Any:
    if not isinstance(entry, dict):
        return entry
    return {names[key] if key in names and names[key] not in entry else key: value for key, value in entry.items()}
