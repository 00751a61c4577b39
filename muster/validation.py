"""Reads JSON from outside into storable values, and checks values against a model without quoting them in errors."""

import json
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

MAX_DEPTH = 64

M = TypeVar("M", bound=BaseModel)

_PROBLEMS_SHOWN = 5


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


def validated(model: type[M], values: object, refusal: Callable[[str], Exception]) -> M:
    """A key whose value is None counts as absent."""
    if isinstance(values, Mapping):
        values = {key: value for key, value in values.items() if value is not None}
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise refusal(" ".join(map(problem_text, error.errors()[:_PROBLEMS_SHOWN]))) from None


def problem_text(problem: Mapping[str, Any]) -> str:
    """One of a `ValidationError`'s errors as a sentence. Never its input, which may be a secret."""
    where = path_of(problem["loc"])
    # In YAML, `no`, `on` and `true` are not text.
    remedy = ". Put it in quotes" if problem["type"] == "string_type" and isinstance(problem.get("input"), bool) else ""
    return f"{where}{': ' if where else ''}{problem['msg'].removeprefix('Value error, ')}{remedy}."


def path_of(location: Sequence[str | int]) -> str:
    """`("models", 0, "name")` as `models[0].name`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).removeprefix(".")


def split_commas(value: Any) -> Any:
    """`"a, b"` as `["a", "b"]`. Anything but text is left as it is."""
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def folded(word: Any) -> Any:
    return word.strip().lower() if isinstance(word, str) else word


def name_key(name: str) -> str:
    """Return the form in which the names of agents and skills are stored and compared."""
    return unicodedata.normalize("NFC", name).strip().lower()
