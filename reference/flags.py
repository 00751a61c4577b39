"""The commands and their flags, as typer has them."""

from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from app.adapters.cli.root import cli


def all_commands(command: Any = None, name: str = "muster") -> Iterator[tuple[str, Any]]:
    """Each with the words that call it, as in `muster runs list`."""
    command = command or get_command(cli)
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from all_commands(inner, f"{name} {word}")


def spelling(flag: Any) -> str:
    """As in `--config FILE`."""
    if flag.param_type_name == "argument":
        return str(flag.name).upper()
    return ", ".join(flag.opts) + ("" if flag.is_flag else f" {flag.metavar or flag.name.upper()}")


def default_of(flag: Any) -> str:
    return "Required" if flag.required else f"`{flag.default}`" if flag.default else ""
