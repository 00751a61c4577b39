"""Puts the commands together, and runs one."""

import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from app.adapters.cli.admin import commands as admin
from app.adapters.cli.coordinator import commands as coordinator
from app.adapters.cli.evals import commands as evals
from app.adapters.cli.runs import commands as runs
from app.adapters.loading import collector_paused, import_help_renderer
from app.adapters.logs import log_to_stderr
from app.adapters.text import indented
from muster import __version__
from muster.exceptions import DSMAError

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
cli.add_typer(admin.commands)
cli.add_typer(runs.commands)
cli.add_typer(runs.group, name="runs")
cli.add_typer(evals.commands)
cli.add_typer(coordinator.commands)


def main(argv: Sequence[str] | None = None, *, command: str | None = None) -> int:
    """Run `muster` with these arguments, or the process's own. Success returns 0, and all else exits."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if argv is None and arguments[-1:] in ([], ["--help"]) and not command:
        with collector_paused():
            import_help_renderer()
    log_to_stderr()
    if isinstance(sys.stdout, TextIOWrapper):
        # A pipe's encoding follows the locale, which may have no room for what a model writes.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        "".join(arguments).encode()
    except UnicodeEncodeError:
        sys.exit("Error: An argument is not in the locale's encoding. Check your terminal's, and LANG.")
    try:
        cli([command, *arguments] if command else arguments, prog_name="muster")
    except DSMAError as error:
        sys.exit(f"Error: {indented(str(error))}")
    except OSError as error:  # Such as output that is sent to a full disk.
        sys.exit(f"Error: {indented(str(error))}")
    except SystemExit as ending:
        if ending.code:
            raise
    return 0


def _show_version(asked: bool) -> None:
    if asked:
        print(f"muster {__version__}")
        raise typer.Exit


@cli.callback()
def muster(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Run teams of AI agents."""
