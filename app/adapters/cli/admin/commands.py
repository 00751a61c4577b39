"""The flags of an operator's commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from app.adapters.cli.options import Config, DataDir, Demo, FinalLimit, Mocks, PromptLimit, team_settings
from app.adapters.loading import collector_paused
from app.adapters.text import printable
from muster.exceptions import DSMAError
from muster.security import Role

commands = typer.Typer()


@commands.command()
def serve(
    config: Config = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 picks a free one.")] = 8000,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Processes that serve, each on one core. Default: MUSTER_WORKERS, else 1."
        ),
    ] = None,
    data_dir: DataDir = None,
    demo: Demo = False,
    agents: Mocks = None,
    token: Annotated[
        str | None, typer.Option(help="An admin's token, unless a role has one. Variable: DS_AGENT_TOKEN.")
    ] = None,
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE:TOKEN", help="A role's token. Repeatable. Variable: DS_AGENT_ROLES, as JSON."),
    ] = None,
    history: Annotated[
        Path | None, typer.Option(metavar="FILE", help="In place of history.file. Variable: DS_HISTORY_FILE.")
    ] = None,
    history_prompt_limit: PromptLimit = None,
    history_final_limit: FinalLimit = None,
    session_ttl: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="In place of limits.session_seconds.")
    ] = None,
    max_sessions: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="In place of limits.sessions_per_caller.")
    ] = None,
    max_runs: Annotated[int | None, typer.Option(min=1, metavar="N", help="In place of limits.runs.")] = None,
) -> None:
    """Serve the HTTP API."""
    with collector_paused():
        from app.settings.loading import for_server, roles_of, with_history, with_limits, worker_count

    settings = for_server(team_settings(config, data_dir, demo, agents, serves=True), token, roles_of(role or ()))
    settings = with_history(settings, file=history, prompt_limit=history_prompt_limit, final_limit=history_final_limit)
    settings = with_limits(settings, session_seconds=session_ttl, sessions_per_caller=max_sessions, runs=max_runs)
    if (count := worker_count(workers)) > 1:
        from app.adapters.workers.supervisor import run_workers

        run_workers(settings, host, port, count)
    else:
        with collector_paused():
            from app.adapters.http.server import run_server
        run_server(settings, host, port)


@commands.command()
def doctor(
    config: Config = None,
    data_dir: DataDir = None,
    demo: Demo = False,
    call: Annotated[
        bool, typer.Option("--call", help="Have each model that has a key call a tool. This costs tokens.")
    ] = False,
) -> None:
    """Check the config, database, model keys, upstream and skill, and say how to mend what fails."""
    import asyncio

    from app.adapters.cli.admin.doctor import check_all, report

    if not asyncio.run(report(check_all(config, data_dir, demo=demo, call=call))):
        raise typer.Exit(1)


@commands.command()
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
    import asyncio

    from app.adapters.cli.admin.callers import list_tokens, make_token, revoke_tokens
    from app.settings import load_settings

    name, revoke = name and name.strip(), revoke and revoke.strip()
    if [bool(name), list_, bool(revoke)].count(True) != 1:
        raise typer.BadParameter("Give one of --name, --list and --revoke.")
    settings = load_settings(config, data_dir, demo=demo)
    if name:
        print(asyncio.run(make_token(settings, name, role)))
    else:
        print(printable(asyncio.run(revoke_tokens(settings, revoke) if revoke else list_tokens(settings))))


@commands.command()
def forget(
    caller: Annotated[str, typer.Argument(help="Its source and name, as in token:ada or user:ada.")],
    yes: Annotated[bool, typer.Option("--yes", help="Delete. Without this, only say what would be deleted.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
    demo: Demo = False,
) -> None:
    """Delete one caller's runs, threads, files, agents, sessions, traces and usage records, for good."""
    import asyncio

    from app.adapters.cli.admin.callers import forget_caller
    from app.settings import load_settings

    print(printable(asyncio.run(forget_caller(load_settings(config, data_dir, demo=demo), caller.strip(), sure=yes))))


@commands.command("hash-password")
def hash_password() -> None:
    """Print the password_hash for a user. The password is asked for, or read from a pipe."""
    from app.auth import logins

    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        try:
            password = sys.stdin.buffer.readline().decode("utf-8-sig").rstrip("\r\n")
        except UnicodeError:
            raise DSMAError("The password is not UTF-8 text. Type it at the prompt instead.") from None
    if not password:
        raise DSMAError("The password is empty.")
    print(logins.hash_password(password))
