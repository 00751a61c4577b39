"""Says what is miswritten in a config or its variables: which key, and what to do. No message quotes a secret."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from app.settings.schema import Config
from muster.models.config import VARIABLE
from muster.validation import path_of

Location = Sequence[str | int]

# An unset key fails only the calls that need it, and prose or a script may well hold a `${...}` of its own.
_MAY_STAY_UNFILLED = {"api_key", "args", "system_prompt", "description", "message_template"}

_IN_PLAIN_WORDS = {
    "missing": "This is required, and has no value",
    "string_type": "This should be text. Put it in quotes",
    "path_type": "This should be a path. Put it in quotes",
    "int_parsing": "This should be a whole number, in digits alone, as in 1000",
    "float_parsing": "This should be a number, in digits alone, as in 1.5",
    "bool_parsing": "This should be true or false",
    "list_type": "This should be a list. Put it in [brackets], or begin each entry with a dash",
    "model_type": "This should be keys with their values, as in {{key: value}}",
    "too_short": "This is too short. Its least length is {min_length}",
    "ip_any_network": "This should be an address, or a network such as 10.0.0.0/8",
}


def unknown_keys(content: Any, section: type[BaseModel], at: Location = ()) -> Iterator[str]:
    if isinstance(content, list):
        for index, item in enumerate(content):
            yield from unknown_keys(item, section, (*at, index))
    elif isinstance(content, dict) and section.model_config.get("extra") != "allow":
        for key, value in content.items():
            if key not in section.model_fields:
                yield _about_unknown(str(key), value, section.model_fields, at)
            elif inner := section_in(section.model_fields[key].annotation):
                yield from unknown_keys(value, inner, (*at, key))


def _about_unknown(key: str, value: object, known: Collection[str], at: Location) -> str:
    """Between braces, YAML takes `token:abc`, `token abc` and the rest of `token: abc,def` for keys without a value."""
    name, separator = re.split(r"([:=\s]|$)", key, maxsplit=1)[:2]
    if separator == ":":
        return f"{path_of((*at, name))} is ignored, as it has no space after its colon. Add one."
    if separator and name in known:
        return f"{path_of((*at, name))} is ignored, as it has no colon. Write it as `{name}: value`."
    if at and value is None and not get_close_matches(key, known):
        return f"{path_of(at)} has a word that is no key, and is ignored. Put a value that has a comma in quotes."
    nearest = get_close_matches(key, known, n=1, cutoff=0.7)
    hint = f"The nearest is {nearest[0]}." if nearest else "docs/reference/config.md lists the keys."
    return f"{path_of((*at, key))} is not a known key, and is ignored. {hint}"


def variable_names(section: type[BaseModel] = Config, prefix: str = "MUSTER_") -> Iterator[str]:
    """The variable for each key of the config. A list is set as a whole."""
    for key, field in section.model_fields.items():
        yield prefix + key.upper()
        if (inner := section_in(field.annotation)) and get_origin(field.annotation) is not list:
            yield from variable_names(inner, f"{prefix}{key.upper()}__")


def misspelt_variables() -> Iterator[str]:
    """Only near misses: Kubernetes, and the user's own `${...}`, may well have other variables with our prefix."""
    known = {name.removeprefix("MUSTER_") for name in variable_names()}
    for variable in sorted(os.environ):
        name = variable.removeprefix("MUSTER_").upper()
        is_unknown = variable.startswith("MUSTER_") and name not in known
        if is_unknown and (nearest := get_close_matches(name, known, n=1, cutoff=0.85)):
            yield f"{variable} is not a known variable, and is ignored. The nearest is MUSTER_{nearest[0]}."


def unfilled_variables(content: Any, at: Location = ()) -> Iterator[str]:
    if isinstance(content, dict | list):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            if key not in _MAY_STAY_UNFILLED:
                yield from unfilled_variables(value, (*at, key))
    elif isinstance(content, str) and (unfilled := VARIABLE.search(content)):
        yield f"{path_of(at)}: the variable {unfilled['name']} is not set. Set it in the environment or in .env."


def wrong_values(error: ValidationError) -> Iterator[str]:
    for problem in error.errors():
        said = problem["msg"].removeprefix("Value error, ")
        said = _IN_PLAIN_WORDS.get(problem["type"], "").format_map(problem.get("ctx", {})) or said
        key = path_of(problem["loc"])
        if variable := _source_of(problem["loc"]):
            is_quoted = os.environ[variable].startswith(("'", '"'))
            key, said = f"{key} (from {variable})", f"{said}. Leave out its quotes" if is_quoted else said
        yield f"{key}: {said}."


def _source_of(location: Location) -> str | None:
    """The variable that has set this key, or the section or list that it is in."""
    names = ("MUSTER_" + "__".join(map(str, location[:depth])).upper() for depth in range(len(location), 0, -1))
    return next((name for name in names if os.environ.get(name)), None)


def section_in(annotation: Any) -> type[BaseModel] | None:
    candidates = (annotation, *get_args(annotation))
    return next((c for c in candidates if isinstance(c, type) and not get_args(c) and issubclass(c, BaseModel)), None)
