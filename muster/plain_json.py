"""Reads JSON from outside into values that are sure to be storable, and writes any value as JSON."""

import json
from typing import Any

import orjson
from pydantic_core import to_json

MAX_DEPTH = 64


def as_json(value: object) -> bytes:
    """A handler may return any Python value. What JSON cannot hold is written as text."""
    return to_json(value, fallback=str, inf_nan_mode="null")


def without_surrogates(value: Any) -> Any:
    """With `?` for each lone one, as a file's name may hold: it could be neither sent nor stored."""
    text = str(value)
    if isinstance(value, dict) and "\\ud" in text:
        return {without_surrogates(key): without_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set) and "\\ud" in text:
        return list(map(without_surrogates, value))
    return value if text.isascii() or (mended := text.encode(errors="replace").decode()) == text else mended


def read_json(text: str | bytes | bytearray) -> Any:
    """Raises `ValueError`, also for what could be read and not written again: lone surrogates, and deep nesting."""
    value = orjson.loads(text)
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return value
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def read_models_json(text: str) -> Any:
    """Also refuses a key that is there twice: from a model, that is two entries run together."""
    value = read_json(text)
    json.loads(text, object_pairs_hook=without_repeats)
    return value


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`."""
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is there twice")
    return mapping
