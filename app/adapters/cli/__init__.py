"""The `muster` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from app.adapters.cli.commands import main

__all__ = ["main"]
