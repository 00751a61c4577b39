"""The `muster` command.

Each folder's `commands` module declares the flags, and imports the rest only when a command runs, so that `--help` is
quick.
"""

from app.adapters.cli.root import main

__all__ = ["main"]
