"""Checks values from outside against a model, and says what is wrong without quoting them."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)

_PROBLEMS_SHOWN = 5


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
