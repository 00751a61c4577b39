"""The commands and their flags."""

import asyncio
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from app.adapters.cli import coordinator_commands, run_commands
from app.adapters.cli.options import Config, DataDir, Demo, HistoryFile, HistoryLimit, Mocks, team_settings
from app.adapters.cli.text import printable
from app.adapters.logs import log_to_stderr
from muster import __version__
from muster.exceptions import DSMAError
from muster.security import Role

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
cli.add_typer(run_commands.commands)
cli.add_typer(run_commands.runs, name="runs")
cli.add_typer(coordinator_commands.commands)


def main(argv: Sequence[str] | None = None, *, command: str | None = None) -> int:
    """Run `muster` with these arguments, or the process's own. Success returns 0, and all else exits."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    log_to_stderr()
    if isinstance(sys.stdout, TextIOWrapper):
        # A pipe's encoding follows the locale, which may have no room for what a model writes.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        "".join(arguments).encode()
    except UnicodeEncodeError:
        sys.exit("Error: An argument is not in the locale's encoding. Check your terminal's, and LANG.")
    try:
        cli([command, *arguments] if command else arguments, prog_name="muster")
    except DSMAError as error:
        sys.exit(f"Error: {printable(str(error))}")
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


@cli.command()
def serve(
    config: Config = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    data_dir: DataDir = None,
    demo: Demo = False,
    agents: Mocks = None,
    token: Annotated[str | None, typer.Option(help="An admin's bearer token. Default: DS_AGENT_TOKEN.")] = None,
    role: Annotated[
        list[str] | None, typer.Option(metavar="ROLE:TOKEN", help="A role's token, in place of --token. Repeatable.")
    ] = None,
    history: HistoryFile = None,
    history_prompt_limit: HistoryLimit = None,
    history_final_limit: HistoryLimit = None,
    session_ttl: Annotated[float | None, typer.Option(min=0, help="Idle seconds until a session ends.")] = None,
    max_sessions: Annotated[int | None, typer.Option(min=1, help="For each caller.")] = None,
    max_runs: Annotated[int | None, typer.Option(min=1, help="Of the coordinator's runs, at once.")] = None,
) -> None:
    """Serve the HTTP API."""
    from app.adapters.http.server import run_server
    from app.settings.flags import for_server, roles_of, with_history, with_limits

    settings = for_server(team_settings(config, data_dir, demo, agents, serves=True), token, roles_of(role or ()))
    settings = with_history(settings, file=history, prompt_limit=history_prompt_limit, final_limit=history_final_limit)
    settings = with_limits(settings, session_seconds=session_ttl, sessions_per_caller=max_sessions, runs=max_runs)
    run_server(settings, host, port)


@cli.command()
def doctor(config: Config = None, data_dir: DataDir = None, demo: Demo = False) -> None:
    """Check the config, database, model keys, upstream and skill, and say how to mend what fails."""
    from app.adapters.cli.doctor import check_all, report

    if not asyncio.run(report(check_all(config, data_dir, demo=demo))):
        raise typer.Exit(1)


@cli.command()
def token(
    name: Annotated[str | None, typer.Option(help="Make a token for the caller of this name.")] = None,
    role: Annotated[Role, typer.Option(case_sensitive=False, help="The new token's role.")] = Role.USER,
    list_: Annotated[bool, typer.Option("--list", help="List the tokens made so far.")] = False,
    revoke: Annotated[str | None, typer.Option(metavar="NAME", help="Revoke every token of this name.")] = None,
    config: Config = None,
    data_dir: DataDir = None,
    demo: Demo = False,
) -> None:
    """Make, list or revoke lasting tokens. A running server honours the change at once."""
    from app.adapters.cli.tokens import list_tokens, make_token, revoke_tokens
    from app.settings import load_settings

    name, revoke = name and name.strip(), revoke and revoke.strip()
    if [bool(name), list_, bool(revoke)].count(True) != 1:
        raise typer.BadParameter("Give one of --name, --list and --revoke.")
    settings = load_settings(config, data_dir, demo=demo)
    if name:
        print(asyncio.run(make_token(settings, name, role)))
    else:
        print(printable(asyncio.run(revoke_tokens(settings, revoke) if revoke else list_tokens(settings))))


@cli.command()
def forget(
    caller: Annotated[str, typer.Argument(help="Its source and name, as in token:ada or user:ada.")],
    yes: Annotated[bool, typer.Option("--yes", help="Delete. Without this, only say what would be deleted.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
    demo: Demo = False,
) -> None:
    """Delete one caller's runs, threads, agents, sessions, traces and usage records, for good."""
    from app.adapters.cli.forget import forget_caller
    from app.settings import load_settings

    print(printable(asyncio.run(forget_caller(load_settings(config, data_dir, demo=demo), caller.strip(), sure=yes))))


@cli.command("hash-password")
def hash_password() -> None:
    """Print the password_hash for a user. The password is asked for, or read from a pipe."""
    from app.auth import passwords

    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    if not password:
        raise DSMAError("The password is empty.")
    print(passwords.hash_password(password))
