"""What users' scripts, configs and dashboards rely on, without the wording, which is free to change."""

import json
import re
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from prometheus_client.metrics import MetricWrapperBase
from pydantic import BaseModel

from app.adapters.mcp.server import TOOLS
from app.monitoring import metrics
from app.settings.checks import variable_names
from reference import ROOT
from reference.flags import all_commands
from reference.keys import all_keys

_VARIABLE = re.compile(r'"((?:MUSTER|DS|MCP|OTEL)_[A-Z_]*[A-Z]|[A-Z]+_API_KEY)"')


def fresh_snapshots() -> dict[Path, str]:
    parts = {
        "commands": _commands(),
        "config": sorted(_config()),
        "variables": _variables(),
        "mcp": _mcp(),
        "metrics": _metrics(),
    }
    return {ROOT / f"tests/data/surface/{name}.txt": "\n".join([*lines, ""]) for name, lines in parts.items()}


def _commands() -> Iterator[str]:
    for name, command in all_commands():
        yield name
        for flag in command.params:
            default = "required" if flag.required else f"default {flag.default}"
            more = [
                f"{word} {value}"
                for word in ("min", "max", "envvar")
                if (value := getattr(flag, word, None)) is not None
            ]
            kind = _type_name(flag.type_descriptor.annotation)
            yield f"  {' '.join(flag.opts)}: {', '.join([kind, default, *more])}"


def _config() -> Iterator[str]:
    for key in all_keys():
        is_computed = key.field.default_factory or isinstance(key.field.default, BaseModel)
        default = (
            "" if is_computed else ", required" if key.field.is_required() else f" = {json.dumps(key.field.default)}"
        )
        yield f"{key.path}: {_type_name(key.field.annotation)}{default}"


def _variables() -> list[str]:
    sources = (file.read_text(encoding="utf-8") for top in ("app", "muster") for file in (ROOT / top).rglob("*.py"))
    return sorted({*variable_names(), *(name for source in sources for name in _VARIABLE.findall(source))})


def _mcp() -> Iterator[str]:
    for tool in TOOLS:
        yield tool.name
        for name, schema in tool.input_schema["properties"].items():
            shape = {word: value for word, value in schema.items() if word != "description"}
            yield f"  {name}: {json.dumps(shape)}{', required' * (name in tool.input_schema.get('required', ()))}"


def _metrics() -> Iterator[str]:
    for metric in (each for each in vars(metrics).values() if isinstance(each, MetricWrapperBase)):
        [family] = metric.describe()
        yield f"{family.name}{'_total' * (family.type == 'counter')}: {family.type}({', '.join(metric._labelnames)})"


def _type_name(annotation: Any) -> str:
    """The same on every version of Python, and whatever our classes are called."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type_name(inner[0])
    if origin is Literal or (isinstance(annotation, type) and issubclass(annotation, Enum)):
        return " | ".join(map(json.dumps, inner or annotation))
    if origin in (Union, UnionType):
        return " | ".join(_type_name(each) for each in inner if each is not NoneType)
    if origin in (list, dict):
        return f"{origin.__name__}[{', '.join(map(_type_name, inner))}]"
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return "section"
    return str(getattr(annotation, "__name__", "section"))  # A forward reference has no name.
