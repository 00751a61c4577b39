"""The commands and their flags, as typer has them."""

from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from app.adapters.cli.root import cli


def all_commands(command: Any = None, name: str = "muster") -> Iterator[tuple[str, Any]]:
    """Yield each command with the words that call it, as in `muster runs list`."""
    command = command or get_command(cli)
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from all_commands(inner, f"{name} {word}")
