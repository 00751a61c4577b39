"""A tool's JSON schema: in a form that strict servers take, and as a guide to arguments that a model has garbled."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from muster.plain_json import MAX_DEPTH, read_models_json

_BRANCHES = ("anyOf", "oneOf", "allOf")
_TYPES: dict[str, type | tuple[type, ...]] = {
    "array": list,
    "object": dict,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
    "null": type(None),
}


def portable_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """OpenAI and Anthropic want a plain object with `properties` at the top, and OpenAI `items` for each array."""
    properties: dict[str, Any] = {}
    for branch in reversed(list(_alternatives(schema, schema))):
        properties |= _dict(branch.get("properties"))
    plain = {key: value for key, value in schema.items() if key not in (*_BRANCHES, "enum", "not", "$ref")}
    always = _alternatives(schema, schema, ("allOf",))
    if required := [name for each in always for name in _listed(each.get("required")) if isinstance(name, str)]:
        plain["required"] = list(dict.fromkeys(required))
    return _dict(_with_items(plain | {"type": "object", "properties": properties}, 0))


def coerce_arguments(value: Any, schema: Any, root: Mapping[str, Any] | None = None, depth: int = 0) -> Any:
    """Return `value` with each string that holds JSON read, wherever `schema` takes no string."""
    root = _dict(schema) if root is None else root
    options = list(_alternatives(schema, root)) if depth < MAX_DEPTH else []
    kinds = {kind for each in options for kind in _listed(each.get("type")) if isinstance(kind, str)}
    is_listed = any(value in (*_listed(each.get("enum")), each.get("const", ())) for each in options)
    if isinstance(value, str) and kinds and "string" not in kinds and not is_listed:
        with suppress(ValueError):
            read = read_models_json({"True": "true", "False": "false", "None": "null"}.get(value, value))
            value = read if any(isinstance(read, _TYPES[kind]) for kind in kinds & _TYPES.keys()) else value
    if isinstance(value, list):
        items = {"anyOf": [each.get("items") for each in options]}
        return [coerce_arguments(item, items, root, depth + 1) for item in value]
    if isinstance(value, dict):
        return {key: coerce_arguments(item, _of_property(key, options), root, depth + 1) for key, item in value.items()}
    return value


def _of_property(name: str, options: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {"anyOf": [_dict(each.get("properties")).get(name, each.get("additionalProperties")) for each in options]}


def _alternatives(
    schema: Any, root: Mapping[str, Any], branches: Sequence[str] = _BRANCHES
) -> Iterator[Mapping[str, Any]]:
    """Give a schema, its branches, and what their local references stand for, each once."""
    waiting, seen = [schema], set()
    while waiting:
        if isinstance(each := waiting.pop(0), Mapping) and id(each) not in seen:
            seen.add(id(each))
            yield each
            waiting += (branch for key in branches for branch in _listed(each.get(key)))
            if isinstance(reference := each.get("$ref"), str) and reference.startswith("#/"):
                target: Any = root
                for step in reference[2:].split("/"):
                    target = _dict(target).get(step)
                waiting.append(target)


def _with_items(schema: Any, depth: int) -> Any:
    if not isinstance(schema, dict) or depth > MAX_DEPTH:
        return schema
    mended = dict(schema)
    for key in schema.keys() & {"properties", "$defs", "definitions"}:
        mended[key] = {name: _with_items(each, depth + 1) for name, each in _dict(schema[key]).items()}
    for key in schema.keys() & _BRANCHES:
        mended[key] = [_with_items(each, depth + 1) for each in _listed(schema[key])]
    if "array" in _listed(schema.get("type")):
        mended["items"] = _with_items(schema.get("items", {}), depth + 1)
    return mended


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
