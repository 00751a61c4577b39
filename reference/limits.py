"""Every limit: those that have a setting, and those that `fixed_limits.yaml` finds in the source."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pkgutil import resolve_name
from typing import Any

import yaml

from reference import ROOT
from reference.keys import all_keys, number

_SECTIONS = ("limits", "retention", "coordinator.memory")
_FIXED = yaml.safe_load((ROOT / "reference/fixed_limits.yaml").read_text(encoding="utf-8"))
_CONSTANT = re.compile(r"(?:^|, )([A-Z_]+)(?=(?:, \w+)* = )", re.M)


def settable_limits() -> Iterator[tuple[str, str, str]]:
    """Yield the setting, the default and the meaning of each limit that the config can change."""
    for section in _SECTIONS:
        for key in (each for each in all_keys() if each.section == section):
            yield f"`{key.path}`", key.default or "None", key.meaning


def fixed_limits() -> Iterator[tuple[str, str]]:
    """Yield the value and the meaning of each limit that has no setting."""
    listed = {_constant_at(source) for source in (*_FIXED["limits"], *_FIXED["internal"]) if ":" in source}
    if missing := [each for each in _constants() if re.search("[:_](MAX|MOST)_", each) and each not in listed]:
        raise LookupError(f"Add these to reference/fixed_limits.yaml: {', '.join(missing)}")
    for source, meaning in _FIXED["limits"].items():
        yield number(_constant_value(source) if ":" in source else _api_bound(source)), meaning


@cache
def _constants() -> list[str]:
    """Each in the source, as `module:NAME`."""
    return [
        f"{'.'.join(file.relative_to(ROOT).with_suffix('').parts)}:{name}"
        for package in ("app", "muster")
        for file in sorted((ROOT / package).rglob("*.py"))
        for name in _CONSTANT.findall(file.read_text(encoding="utf-8"))
    ]


def _constant_at(source: str) -> str:
    package, _, name = source.partition("/")[0].partition(":")
    found = [each for each in _constants() if re.fullmatch(rf"{package}(\..+)?:_?{name}", each)]
    if len(found) != 1:
        raise LookupError(f"In reference/fixed_limits.yaml, {source} stands for {len(found)} constants. Fix it.")
    return found[0]


def _constant_value(source: str) -> float:
    value, key = resolve_name(_constant_at(source)), source.partition("/")[2]
    return float(value[key] if key else value)


def _api_bound(source: str) -> float:
    """Of a request's field, as `Schema.field`, or of a route's parameter, as `METHOD /path.parameter`."""
    document = json.loads((ROOT / "docs/openapi.json").read_text(encoding="utf-8"))
    owner, _, field = source.rpartition(".")
    if owner in document["components"]["schemas"]:
        return _bound(document["components"]["schemas"][owner]["properties"][field])
    method, path = owner.split()
    parameters = document["paths"][path][method.lower()]["parameters"]
    return _bound(next(each["schema"] for each in parameters if each["name"].lower() == field.lower()))


def _bound(schema: dict[str, Any]) -> float:
    forms = (schema, *schema.get("anyOf", ()))
    [bound] = [form[word] for form in forms for word in ("maximum", "maxLength", "maxItems") if word in form]
    return float(bound)
