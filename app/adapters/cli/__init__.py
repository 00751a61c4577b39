"""The `muster` command.

Each folder's `commands` holds its flags, and imports the rest of that folder when one runs, so that `--help` is quick.
"""

from app.adapters.cli.root import main

__all__ = ["main"]
