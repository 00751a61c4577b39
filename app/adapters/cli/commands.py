"""The commands and their flags."""

import asyncio
import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from app.adapters.cli import coordinator_commands
from app.adapters.cli.options import Config, DataDir, Demo, HistoryFile, HistoryLimit, Mocks, team_settings
from app.adapters.cli.text import printable
from app.adapters.logs import log_to_stderr
from app.adapters.stopping import run_until_stopped
from muster import __version__
from muster.exceptions import DSMAError
from muster.security import Role

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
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
def ask(
    question: Annotated[str, typer.Argument(help="What to ask the team.")],
    agents: Annotated[str, typer.Option(metavar="A,B", help="The specialists. Default: all.")] = "",
    model: Annotated[str | None, typer.Option(help="The model for every agent. Default: each one's own.")] = None,
    max_rounds: Annotated[int, typer.Option(min=1, help="How often the leader may hand out tasks.")] = 8,
    url: Annotated[str | None, typer.Option(help="Ask this server. Default: run the team in this process.")] = None,
    token: Annotated[str | None, typer.Option(envvar="MUSTER_TOKEN", help="The bearer token for --url.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only the result, as one JSON object.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
    demo: Demo = False,
) -> None:
    """Run a whole job: each agent's text live, then the answer and the tokens used."""
    from app.adapters.cli.ask import Question, ask_team
    from app.adapters.cli.gateways import local_gateway, remote_gateway
    from app.settings import load_settings

    settings = load_settings(config, data_dir, demo=demo)
    if not question.strip():
        raise typer.BadParameter("It is blank.", param_hint="QUESTION")
    if max_rounds > settings.limits.rounds:
        raise typer.BadParameter(f"The limit is {settings.limits.rounds} (limits.rounds).", param_hint="--max-rounds")
    names = [name for name in agents.split(",") if name.strip()]
    gateway = remote_gateway(url, token, settings.data_dir) if url else local_gateway(settings)
    if not run_until_stopped(ask_team(gateway, Question(question, names, model, max_rounds), as_json=as_json)):
        raise typer.Exit(1)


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
